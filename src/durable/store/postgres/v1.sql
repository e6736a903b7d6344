CREATE TABLE chime.store_version (
    version integer NOT NULL,
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row)
);
INSERT INTO chime.store_version (version) VALUES (1);

-- Every run updates its row twice, so dead rows must go sooner than the defaults would have it.
CREATE TABLE chime.jobs (
    name       text COLLATE "C" NOT NULL,
    key        text COLLATE "C" NOT NULL,
    state      text NOT NULL,
    priority   smallint NOT NULL,
    generation bigint NOT NULL,
    revision   bigint,
    next_at    timestamptz,
    wake_at    timestamptz,
    failed_at  timestamptz,
    forget_at  timestamptz,
    error      text,
    spec       text NOT NULL,
    progress   text,
    payload    json NOT NULL,
    PRIMARY KEY (name, key)
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 1000);

CREATE INDEX jobs_wake ON chime.jobs (name, priority, wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX jobs_failed ON chime.jobs (name, key) WHERE failed_at IS NOT NULL;
CREATE INDEX jobs_forget ON chime.jobs (forget_at) WHERE forget_at IS NOT NULL;

-- The one clock that every replica goes by.
CREATE FUNCTION chime.clock() RETURNS timestamptz
LANGUAGE sql VOLATILE AS 'SELECT pg_catalog.clock_timestamp()';

CREATE FUNCTION chime.new_generation() RETURNS bigint
LANGUAGE sql VOLATILE AS $$
    SELECT ('x' || encode(substr(sha256(uuid_send(gen_random_uuid())), 1, 8), 'hex'))::bit(64)::bigint
$$;

-- Stores a job that runs once. Returns 'created', 'replaced' or 'kept'.
CREATE FUNCTION chime.enqueue(
    name text,
    key text,
    payload json DEFAULT 'null',
    run_at timestamptz DEFAULT NULL,
    priority integer DEFAULT 0,
    if_absent boolean DEFAULT false
) RETURNS text
LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    clock timestamptz := chime.clock();
    due timestamptz := greatest(coalesce(run_at, clock), 'epoch');
    body json := coalesce(enqueue.payload, 'null');
    refusal text := CASE
        WHEN coalesce(octet_length(enqueue.name), 0) NOT BETWEEN 1 AND 128
            THEN 'a job''s name is 1 to 128 bytes'
        WHEN coalesce(octet_length(enqueue.key), 0) NOT BETWEEN 1 AND 512
            THEN 'a key is 1 to 512 bytes'
        WHEN octet_length(body::text) > 262144
            THEN 'a payload is at most 262144 bytes of JSON'
        WHEN enqueue.priority IS NULL OR enqueue.priority NOT BETWEEN -128 AND 127
            THEN 'a priority is -128 to 127'
        WHEN due > '2501-01-01 00:00:00+00'
            THEN 'run_at is too far in the future'
    END;
    outcome text := 'created';
    existing record;
BEGIN
    IF refusal IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'chime.enqueue: ' || refusal;
    END IF;
    -- A SQL_ASCII database takes any bytes, and a row that is not UTF-8 would fail every claim.
    PERFORM convert_to(enqueue.name || ' ' || enqueue.key || ' ' || body::text, 'UTF8');
    LOOP
        INSERT INTO chime.jobs (name, key, state, priority, generation, next_at, wake_at, spec, payload)
        VALUES (enqueue.name, enqueue.key, 'scheduled', enqueue.priority, chime.new_generation(),
                due, due, '{"v":1}', body)
        ON CONFLICT (name, key) DO NOTHING;
        EXIT WHEN FOUND;

        -- A job that is kept is not locked, so the caller's transaction does not hold it up.
        IF if_absent AND EXISTS (
            SELECT FROM chime.jobs WHERE name = enqueue.name AND key = enqueue.key
                AND state <> 'cancelled' AND (forget_at IS NULL OR forget_at > clock)
        ) THEN
            RETURN 'kept';
        END IF;
        SELECT state, state <> 'cancelled' AND (forget_at IS NULL OR forget_at > clock) AS present
        INTO existing FROM chime.jobs WHERE name = enqueue.name AND key = enqueue.key FOR UPDATE;
        CONTINUE WHEN NOT FOUND;
        IF existing.present AND if_absent THEN
            RETURN 'kept';
        ELSIF existing.present AND existing.state <> 'finished' THEN
            outcome := 'replaced';
        END IF;

        -- progress stays: of an older generation's, a replica reads only the leases.
        UPDATE chime.jobs SET
            state = CASE WHEN state IN ('running', 'cancelled') THEN 'running' ELSE 'scheduled' END,
            priority = enqueue.priority, generation = chime.new_generation(), revision = NULL,
            next_at = due, wake_at = CASE WHEN state IN ('running', 'cancelled')
                                          THEN least(due, wake_at) ELSE due END,
            failed_at = NULL, forget_at = NULL, error = NULL, spec = '{"v":1}', payload = body
        WHERE name = enqueue.name AND key = enqueue.key;
        EXIT;
    END LOOP;
    -- Rounded down to the second, so that PostgreSQL folds a transaction's notices into a few.
    PERFORM pg_notify('chime', (floor(extract(epoch FROM due))::bigint * 1000000)::text);
    RETURN outcome;
END
$$;

-- Cancels a job of any kind. Returns 'cancelled', 'running' or 'gone'.
CREATE FUNCTION chime.cancel(name text, key text) RETURNS text
LANGUAGE plpgsql AS $$
#variable_conflict use_column
DECLARE
    was text;
BEGIN
    SELECT state INTO was FROM chime.jobs WHERE name = cancel.name AND key = cancel.key FOR UPDATE;
    IF was IS NULL OR was IN ('failed', 'finished', 'cancelled') THEN
        RETURN 'gone';
    ELSIF was <> 'running' THEN
        DELETE FROM chime.jobs WHERE name = cancel.name AND key = cancel.key;
        RETURN 'cancelled';
    END IF;
    UPDATE chime.jobs SET state = 'cancelled', generation = chime.new_generation(),
        revision = NULL, next_at = NULL, failed_at = NULL, error = NULL
    WHERE name = cancel.name AND key = cancel.key;
    RETURN 'running';
END
$$;
