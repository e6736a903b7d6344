-- Step: creating the inbox
-- The application appends messages. Replicas apply them through the model, and delete them. The checks
-- are here so that the application hears of such a mistake at once.
CREATE TABLE chime_inbox (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    sent_at   INTEGER,
    run_at    TEXT CONSTRAINT "run_at is a date and time in ISO 8601"
        CHECK (run_at IS NULL OR run_at GLOB '[0-9][0-9][0-9][0-9]-*' AND julianday(run_at) IS NOT NULL),
    delay_us  INTEGER CONSTRAINT "delay_us is an integer" CHECK (typeof(delay_us) IN ('integer', 'null')),
    priority  INTEGER NOT NULL DEFAULT 0 CONSTRAINT "a priority is -128 to 127"
        CHECK (typeof(priority) = 'integer' AND priority BETWEEN -128 AND 127),
    action    TEXT NOT NULL DEFAULT 'enqueue',
    name      TEXT NOT NULL CONSTRAINT "a job's name is text of 1 to 128 bytes"
        CHECK (typeof(name) = 'text' AND length(CAST(name AS BLOB)) BETWEEN 1 AND 128),
    key       TEXT NOT NULL CONSTRAINT "a key is text of 1 to 512 bytes"
        CHECK (typeof(key) = 'text' AND length(CAST(key AS BLOB)) BETWEEN 1 AND 512),
    job_group TEXT CONSTRAINT "a group's name is 1 to 256 bytes"
        CHECK (length(CAST(job_group AS BLOB)) BETWEEN 1 AND 256),
    spec      TEXT,
    payload   TEXT CONSTRAINT "a payload is at most 262144 bytes of JSON"
        CHECK (length(CAST(payload AS BLOB)) <= 262144 OR action IN ('job_failed', 'child_ended')),
    signal    TEXT CONSTRAINT "a signal's name is 1 to 128 bytes" CHECK (length(CAST(signal AS BLOB)) BETWEEN 1 AND 128),
    signal_id TEXT CONSTRAINT "a signal's id is 1 to 128 bytes" CHECK (length(CAST(signal_id AS BLOB)) BETWEEN 1 AND 128),
    details   TEXT
);
CREATE INDEX chime_inbox_job ON chime_inbox (name, key);
CREATE INDEX chime_inbox_group ON chime_inbox (job_group, name) WHERE job_group IS NOT NULL;

-- SQLite's clock counts whole milliseconds. The time is rounded up, so that no delay ends early, and is
-- later than that of the message before, so that jobs which are sent together keep their order.
CREATE TRIGGER chime_inbox_sent AFTER INSERT ON chime_inbox BEGIN
    UPDATE chime_inbox SET sent_at = max(
        (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) + 1) * 1000,
        coalesce((SELECT sent_at + 1 FROM chime_inbox WHERE id < new.id ORDER BY id DESC LIMIT 1), 0))
    WHERE id = new.id;
END;

-- Completes a step or a run in the application's transaction, if the attempt still has its lease. The step's
-- row is unique, so only one transaction can.
CREATE TRIGGER chime_inbox_complete BEFORE INSERT ON chime_inbox WHEN new.action = 'complete' BEGIN
    SELECT RAISE(ABORT, 'actix-chime: the attempt is no longer the job''s') WHERE NOT EXISTS (
        SELECT 1 FROM chime_jobs AS job, json_each(job.progress, '$.runs') AS run
        WHERE job.name = new.name AND job.key = new.key AND json_extract(run.value, '$.generation') = job.generation
            AND json_extract(run.value, '$.lease.token') = json_extract(new.details, '$.completed.token'));
    INSERT INTO chime_steps (job_id, generation, due_us, name, value)
    SELECT id, json_extract(new.details, '$.completed.run.generation'), json_extract(new.details, '$.completed.run.due'),
        json_extract(new.details, '$.completed.name'), new.payload
    FROM chime_jobs WHERE name = new.name AND key = new.key;
END;

-- The messages that the model has refused, with why.
CREATE TABLE chime_refused_messages (
    id        INTEGER PRIMARY KEY,
    sent_at   INTEGER,
    run_at    TEXT,
    delay_us  INTEGER,
    priority  INTEGER NOT NULL,
    action    TEXT NOT NULL,
    name      TEXT NOT NULL,
    key       TEXT NOT NULL,
    job_group TEXT,
    spec      TEXT,
    payload   TEXT,
    signal    TEXT,
    signal_id TEXT,
    details   TEXT,
    reason    TEXT NOT NULL
);
