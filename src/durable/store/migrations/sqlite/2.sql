-- Format 2, under the names that adopt.sql gives its tables, and without its indexes.

-- Step: adding groups, history, replicas, pauses and limits
ALTER TABLE chime_old_jobs ADD COLUMN job_group TEXT;
ALTER TABLE chime_old_jobs ADD COLUMN ready_at INTEGER;
ALTER TABLE chime_old_jobs ADD COLUMN ticket INTEGER;
ALTER TABLE chime_old_jobs ADD COLUMN paused_at INTEGER;

CREATE TABLE chime_replicas (
    id         INTEGER PRIMARY KEY,
    name       TEXT NOT NULL,
    version    TEXT NOT NULL,
    format     INTEGER NOT NULL,
    handlers   TEXT NOT NULL,
    started_at INTEGER NOT NULL,
    seen_at    INTEGER NOT NULL,
    expires_at INTEGER NOT NULL
);

CREATE TABLE chime_history (
    id         INTEGER PRIMARY KEY,
    name       TEXT NOT NULL,
    key        TEXT NOT NULL,
    outcome    TEXT NOT NULL,
    count      INTEGER NOT NULL,
    attempt    INTEGER NOT NULL,
    due_at     INTEGER NOT NULL,
    started_at INTEGER,
    ended_at   INTEGER NOT NULL,
    error      TEXT,
    replica    TEXT
);

CREATE TABLE chime_controls (
    name       TEXT NOT NULL,
    job_group  TEXT NOT NULL,
    paused_at  INTEGER,
    resumed_at INTEGER,
    limits     TEXT,
    rate_at    INTEGER,
    PRIMARY KEY (name, job_group)
) WITHOUT ROWID;

CREATE TABLE chime_turns (
    name      TEXT NOT NULL,
    job_group TEXT NOT NULL,
    priority  INTEGER NOT NULL,
    wake_at   INTEGER,
    is_held   INTEGER NOT NULL,
    rate_at   INTEGER
);
