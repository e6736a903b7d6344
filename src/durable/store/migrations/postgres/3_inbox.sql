-- Step: creating the inbox
-- The application appends messages. Replicas apply them through the model, and delete them.
CREATE TABLE chime.inbox (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    sent_at   timestamptz NOT NULL DEFAULT chime.clock() CHECK (isfinite(sent_at)),
    ticket    bigint NOT NULL DEFAULT date_part('epoch', clock_timestamp()) * 1000000,
    run_at    timestamptz,
    delay_us  bigint,
    priority  integer NOT NULL DEFAULT 0,
    action    text NOT NULL DEFAULT 'enqueue',
    name      text COLLATE "C" NOT NULL,
    key       text COLLATE "C" NOT NULL,
    job_group text,
    spec      text,
    payload   text,
    signal    text,
    signal_id text,
    details   text
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
CREATE INDEX inbox_job ON chime.inbox (name, key, id);
CREATE INDEX inbox_group ON chime.inbox (job_group, name, ticket) WHERE job_group IS NOT NULL;

-- The messages that the model has refused, with why.
CREATE TABLE chime.refused_messages (LIKE chime.inbox, reason text NOT NULL, PRIMARY KEY (id));

-- Checks sizes, so that the application hears of such a mistake at once, and announces the message.
CREATE FUNCTION chime.receive() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    refusal text := CASE
        WHEN coalesce(octet_length(new.name), 0) NOT BETWEEN 1 AND 128 THEN 'a job''s name is 1 to 128 bytes'
        WHEN coalesce(octet_length(new.key), 0) NOT BETWEEN 1 AND 512 THEN 'a key is 1 to 512 bytes'
        WHEN octet_length(new.job_group) NOT BETWEEN 1 AND 256 THEN 'a group''s name is 1 to 256 bytes'
        WHEN octet_length(new.signal) NOT BETWEEN 1 AND 128 THEN 'a signal''s name is 1 to 128 bytes'
        WHEN octet_length(new.signal_id) NOT BETWEEN 1 AND 128 THEN 'a signal''s id is 1 to 128 bytes'
        WHEN octet_length(new.payload) > 262144 AND new.action NOT IN ('job_failed', 'child_ended')
            THEN 'a payload is at most 262144 bytes of JSON'
        WHEN coalesce(new.priority, 128) NOT BETWEEN -128 AND 127 THEN 'a priority is -128 to 127'
        WHEN new.run_at > '2501-01-01 00:00:00+00' THEN 'run_at is too far in the future'
    END;
BEGIN
    IF refusal IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'chime.inbox: ' || refusal;
    END IF;
    -- A SQL_ASCII database takes any bytes, and a row that is not UTF-8 would fail every read of it.
    PERFORM convert_to(concat_ws(' ', new.action, new.name, new.key, new.job_group, new.spec, new.payload,
        new.signal, new.signal_id, new.details), 'UTF8');
    IF new.run_at < 'epoch' THEN
        new.run_at := 'epoch';
    END IF;
    -- A notice takes a cluster-wide lock until the commit, and every replica polls within a day.
    IF coalesce(new.run_at <= new.sent_at + interval '24 hours', new.delay_us <= 86400000000, true) THEN
        -- The id is rounded down, because the server sends a transaction's equal notices only once.
        PERFORM pg_notify('chime', format('{"inbox":%s}', new.id / 256 * 256));
    END IF;
    RETURN new;
END
$$;
CREATE TRIGGER receive BEFORE INSERT ON chime.inbox FOR EACH ROW EXECUTE FUNCTION chime.receive();

-- Completes a step or a run in the application's transaction, which locks its job only while it commits. The step's
-- row is unique, so only one transaction can, and the attempt must have its lease at the statement and at the commit.
CREATE FUNCTION chime.complete() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    step jsonb := new.details::jsonb -> 'completed';
    job bigint;
    lease_end bigint;
BEGIN
    IF TG_WHEN = 'AFTER' THEN
        -- A replica that ends the attempt so either comes first, which fails this commit, or else sees the commit.
        -- Under an old snapshot, the update itself fails if the row has changed.
        UPDATE chime.jobs SET state = state WHERE name = new.name AND key = new.key;
    END IF;
    SELECT id, jsonb_path_query_first(progress::jsonb,
        '$.runs[*] ? (@.lease.token == $token && @.generation == $generation).lease.until',
        jsonb_build_object('token', step -> 'token', 'generation', generation))
    INTO job, lease_end FROM chime.jobs WHERE name = new.name AND key = new.key;
    IF TG_WHEN = 'BEFORE' AND lease_end IS NOT NULL THEN
        INSERT INTO chime.steps (job_id, generation, due_us, name, value)
        VALUES (job, (step #> '{run,generation}')::bigint, (step #> '{run,due}')::bigint, step ->> 'name', new.payload)
        ON CONFLICT DO NOTHING;
        IF NOT FOUND THEN
            RAISE unique_violation USING MESSAGE = 'actix-chime: another transaction has completed this already';
        END IF;
        new.details := jsonb_set(new.details::jsonb, '{completed,job_id}', to_jsonb(job));
        -- An old snapshot still shows a lease that has been taken over, but not one that has yet to run out.
        IF (step -> 'has_real_clock')::boolean AND lease_end <= extract(epoch FROM chime.clock()) * 1000000 THEN
            lease_end := NULL;
        END IF;
    END IF;
    IF lease_end IS NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'actix-chime: the attempt is no longer the job''s';
    END IF;
    RETURN new;
END
$$;
CREATE TRIGGER complete BEFORE INSERT ON chime.inbox
    FOR EACH ROW WHEN (new.action = 'complete') EXECUTE FUNCTION chime.complete();
CREATE CONSTRAINT TRIGGER complete_at_commit AFTER INSERT ON chime.inbox DEFERRABLE INITIALLY DEFERRED
    FOR EACH ROW WHEN (new.action = 'complete') EXECUTE FUNCTION chime.complete();

-- Stores a job that runs once.
CREATE OR REPLACE FUNCTION chime.enqueue_in_group(
    job_group text,
    name text,
    key text,
    payload json DEFAULT 'null',
    run_at timestamptz DEFAULT NULL,
    priority integer DEFAULT 0,
    if_absent boolean DEFAULT false
) RETURNS text
LANGUAGE sql AS $$
    INSERT INTO chime.inbox (action, name, key, job_group, payload, run_at, priority)
    VALUES (CASE WHEN if_absent THEN 'enqueue_if_absent' ELSE 'enqueue' END, name, key, job_group,
        payload::text, run_at, priority);
    SELECT 'queued'
$$;

CREATE OR REPLACE FUNCTION chime.enqueue(
    name text,
    key text,
    payload json DEFAULT 'null',
    run_at timestamptz DEFAULT NULL,
    priority integer DEFAULT 0,
    if_absent boolean DEFAULT false
) RETURNS text
LANGUAGE sql AS $$
    SELECT chime.enqueue_in_group(NULL, name, key, payload, run_at, priority, if_absent)
$$;

-- Cancels a job of any kind.
CREATE OR REPLACE FUNCTION chime.cancel(name text, key text) RETURNS text
LANGUAGE sql AS $$
    INSERT INTO chime.inbox (action, name, key) VALUES ('cancel', name, key);
    SELECT 'queued'
$$;

-- Sends a signal to a job.
CREATE FUNCTION chime.signal(name text, key text, signal text, payload json DEFAULT 'null', id text DEFAULT NULL)
RETURNS text LANGUAGE sql AS $$
    INSERT INTO chime.inbox (action, name, key, signal, payload, signal_id)
    VALUES ('signal', name, key, coalesce(signal, ''), payload::text, id);
    SELECT 'queued'
$$;

-- Sends any message. The crate makes the argument, which has a field for each column.
CREATE OR REPLACE FUNCTION chime.put(argument text) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    message chime.inbox := json_populate_record(NULL::chime.inbox, argument::json);
BEGIN
    IF message.action IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'chime.put: the argument is from an earlier release of actix-chime';
    END IF;
    INSERT INTO chime.inbox (action, name, key, job_group, payload, run_at, delay_us, priority, spec,
        signal, signal_id, details)
    VALUES (message.action, message.name, message.key, message.job_group, message.payload, message.run_at,
        message.delay_us, message.priority, message.spec, message.signal, message.signal_id, message.details);
    RETURN 'queued';
END
$$;

