-- Format 2, without the indexes and functions that migration 3 replaces.

-- Step: adding groups, history, replicas, pauses and limits
SET LOCAL lock_timeout = '3s';
ALTER TABLE chime.jobs
    ADD COLUMN IF NOT EXISTS job_group text COLLATE "C",
    ADD COLUMN IF NOT EXISTS ready_at timestamptz,
    ADD COLUMN IF NOT EXISTS ticket bigint,
    ADD COLUMN IF NOT EXISTS paused_at timestamptz;

CREATE TABLE IF NOT EXISTS chime.replicas (
    id         bigint PRIMARY KEY,
    name       text COLLATE "C" NOT NULL,
    version    text NOT NULL,
    format     integer NOT NULL,
    handlers   text[] NOT NULL,
    started_at timestamptz NOT NULL,
    seen_at    timestamptz NOT NULL,
    expires_at timestamptz NOT NULL
);

CREATE TABLE IF NOT EXISTS chime.history (
    id         bigint GENERATED ALWAYS AS IDENTITY,
    count      bigint NOT NULL,
    due_at     timestamptz NOT NULL,
    started_at timestamptz,
    ended_at   timestamptz NOT NULL,
    attempt    bigint NOT NULL,
    name       text COLLATE "C" NOT NULL,
    key        text COLLATE "C" NOT NULL,
    outcome    text NOT NULL,
    error      text,
    replica    text,
    PRIMARY KEY (name, ended_at, id)
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 1000);
CREATE INDEX IF NOT EXISTS history_job ON chime.history (key, name, ended_at, id);

CREATE TABLE IF NOT EXISTS chime.controls (
    name       text COLLATE "C" NOT NULL,
    job_group  text COLLATE "C" NOT NULL,
    paused_at  timestamptz,
    resumed_at timestamptz,
    limits     text,
    rate_at    timestamptz,
    PRIMARY KEY (name, job_group)
);

CREATE TABLE IF NOT EXISTS chime.turns (
    wake_at   timestamptz,
    rate_at   timestamptz,
    priority  smallint NOT NULL,
    is_held   boolean NOT NULL,
    name      text COLLATE "C" NOT NULL,
    job_group text COLLATE "C" NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 1000);
CREATE INDEX IF NOT EXISTS turns_wake ON chime.turns (name, priority, wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX IF NOT EXISTS turns_group ON chime.turns (job_group, name);
-- It has no key, and a publication of all tables would otherwise refuse its deletes.
ALTER TABLE chime.turns REPLICA IDENTITY FULL;
