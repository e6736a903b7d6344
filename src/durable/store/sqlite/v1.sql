-- Times are microseconds since the Unix epoch. payload, spec and progress are JSON.
CREATE TABLE jobs (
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

CREATE INDEX jobs_wake ON jobs (name, priority, wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX jobs_failed ON jobs (name, key) WHERE failed_at IS NOT NULL;
CREATE INDEX jobs_forget ON jobs (forget_at) WHERE forget_at IS NOT NULL;
