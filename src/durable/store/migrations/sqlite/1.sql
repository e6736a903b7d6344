-- Format 1, under the name that adopt.sql gives its table, and without its indexes.

-- Step: creating the table of jobs
CREATE TABLE chime_old_jobs (
    name       TEXT NOT NULL,
    key        TEXT NOT NULL,
    state      TEXT NOT NULL,
    priority   INTEGER NOT NULL CHECK (priority BETWEEN -128 AND 127),
    generation INTEGER NOT NULL,
    revision   INTEGER,
    next_at    INTEGER,
    wake_at    INTEGER,
    failed_at  INTEGER,
    forget_at  INTEGER,
    error      TEXT,
    spec       TEXT NOT NULL,
    progress   TEXT,
    payload    TEXT NOT NULL,
    PRIMARY KEY (name, key)
);
