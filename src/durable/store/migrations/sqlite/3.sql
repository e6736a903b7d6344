-- Format 3: narrow rows of jobs, with definitions and checkpoints apart; one history; the inbox.
-- Times are microseconds since the Unix epoch. payload, spec and progress are JSON.

-- Step: copying schedules and payloads
DELETE FROM chime_replicas;
ALTER TABLE chime_replicas ADD COLUMN has_manual_clock INTEGER NOT NULL DEFAULT 0;

-- A job's id is drawn here, and is never used again.
CREATE TABLE chime_definitions (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    spec    TEXT NOT NULL,
    payload TEXT NOT NULL,
    -- The job that is to follow this one under its key.
    successor TEXT
);
INSERT INTO chime_definitions (id, spec, payload)
SELECT rowid, iif(substr(spec, 1, 6) IN ('{"v":1', '{"v":2'), 
    '{"v":3' || replace(substr(spec, 7), '{"calendar":"CRON_DIALECT=chime ', '{"calendar":"'), spec), payload
FROM chime_old_jobs;

-- A cron pattern and its zone become the text of a calendar. If both fields of days were restricted,
-- `*/1` in either was a restriction like any other, which is now spelled as a range.
WITH patterns AS (
    SELECT id, json_extract(spec, '$.repeat.pace.cron.zone') AS zone,
        replace(json_array(json_extract(spec, '$.repeat.pace.cron.pattern')), ' ', '","') AS fields
    FROM chime_definitions WHERE spec LIKE '{"v":3,"repeat":{"pace":{"cron":%'),
placed AS (SELECT *, iif(json_array_length(fields) = 5, 2, 3) AS days FROM patterns),
calendars AS (
    SELECT id, coalesce('CRON_TZ=' || nullif(zone, 'UTC') || ' ', '') || (
        SELECT group_concat(CASE
            WHEN key IN (days, days + 2) AND value GLOB '[*]/*' AND ltrim(substr(value, 3), '0') = '1'
                AND json_extract(fields, '$[' || (2 * days + 2 - key) || ']') NOT IN ('*', '?')
            THEN iif(key = days, '1-31', '0-6') ELSE value END, ' ')
        FROM json_each(fields)) AS text
    FROM placed)
UPDATE chime_definitions SET spec = json_set(spec, '$.repeat.pace', json_object('calendar', text))
FROM calendars WHERE calendars.id = chime_definitions.id;

-- Step: copying the state of each job
CREATE TABLE chime_jobs (
    id         INTEGER PRIMARY KEY,
    name       TEXT NOT NULL,
    key        TEXT NOT NULL,
    state      TEXT NOT NULL,
    priority   INTEGER NOT NULL CHECK (priority BETWEEN -128 AND 127),
    generation INTEGER NOT NULL,
    revision   INTEGER,
    next_at    INTEGER,
    wake_at    INTEGER,
    ready_at   INTEGER,
    ticket     INTEGER,
    paused_at  INTEGER,
    failed_at  INTEGER,
    forget_at  INTEGER,
    job_group  TEXT,
    error      TEXT,
    progress   TEXT
);
-- Of a progress that was written for an earlier generation of its job, only the leases count. A
-- success gives way to the latest outcome.
INSERT INTO chime_jobs
SELECT rowid, name, key, state, priority, generation, revision, next_at, wake_at, ready_at, ticket, paused_at,
    failed_at, forget_at, job_group, error, CASE
        WHEN json_extract(progress, '$.generation') NOT IN (0, generation) THEN json_object('runs', json((
            SELECT json_group_array(json(value)) FROM json_each(progress, '$.runs')
            WHERE json_type(value, '$.lease') = 'object')))
        WHEN json_type(progress, '$.success') = 'array' THEN json_set(json_remove(progress, '$.generation', '$.success'),
            '$.latest', json_array('finished', json_extract(progress, '$.success[2]')))
        ELSE json_remove(progress, '$.generation') END
FROM chime_old_jobs;

-- Step: moving checkpoints
-- What a run has saved for its later attempts. The checkpoint is the step whose name is empty.
CREATE TABLE chime_steps (
    job_id     INTEGER NOT NULL,
    generation INTEGER NOT NULL,
    due_us     INTEGER NOT NULL,
    name       TEXT NOT NULL,
    value      TEXT NOT NULL,
    PRIMARY KEY (job_id, generation, due_us, name)
);
WITH runs AS (
    SELECT job.id, json_extract(run.value, '$.generation') AS own, coalesce(json_extract(run.value, '$.manual'), 0) AS manual,
        json_extract(run.value, '$.due') AS due, json_extract(run.value, '$.checkpoint') AS checkpoint
    FROM chime_jobs AS job, json_each(json_insert(
        coalesce(json_extract(progress, '$.runs'), '[]'), '$[#]', json_extract(progress, '$.failed.run'))) AS run
    WHERE progress LIKE '%"checkpoint"%')
INSERT OR IGNORE INTO chime_steps
SELECT id, (own | manual) & ~(own & manual), due, '', checkpoint FROM runs WHERE checkpoint IS NOT NULL;

-- A run's checkpoint gives way to a mark that it has steps.
UPDATE chime_jobs SET progress = json_replace(progress, '$.runs', json((
    SELECT json_group_array(json(iif(json_type(value, '$.checkpoint') IS NULL, value,
        json_patch(value, '{"checkpoint":null,"has_steps":true}'))))
    FROM json_each(progress, '$.runs'))))
WHERE id IN (SELECT job_id FROM chime_steps);
UPDATE chime_jobs SET progress = json_patch(progress, '{"failed":{"run":{"checkpoint":null,"has_steps":true}}}')
WHERE id IN (SELECT job_id FROM chime_steps) AND json_type(progress, '$.failed.run.checkpoint') IS NOT NULL;

-- Step: creating the table of signals
-- What has been sent to a job. One that has been received stays, without its payload, if it has an id.
CREATE TABLE chime_signals (
    job_id  INTEGER NOT NULL,
    number  INTEGER NOT NULL,
    topic   TEXT NOT NULL,
    id      TEXT,
    payload TEXT,
    PRIMARY KEY (job_id, number)
);
CREATE INDEX chime_signals_id ON chime_signals (job_id, id, topic) WHERE id IS NOT NULL;

-- Step: creating the table of samples
-- The points of the dashboard's charts, for the last six hours.
CREATE TABLE chime_samples (
    at_us       INTEGER PRIMARY KEY,
    finished    INTEGER NOT NULL,
    failed      INTEGER NOT NULL,
    lateness_us INTEGER,
    backlog     INTEGER
);

-- Step: moving the successes that jobs held themselves to the history
INSERT INTO chime_history (name, key, outcome, count, attempt, due_at, started_at, ended_at, replica)
SELECT name, key, 'finished', 1, 1, json_extract(progress, '$.success[0]'), json_extract(progress, '$.success[1]'),
    json_extract(progress, '$.success[2]'), json_extract(progress, '$.success[3]')
FROM chime_old_jobs WHERE json_type(progress, '$.success') = 'array';
DROP TABLE chime_old_jobs;

-- Step: building indexes
CREATE UNIQUE INDEX chime_jobs_pkey ON chime_jobs (name, key);
CREATE INDEX chime_jobs_wake ON chime_jobs (name, priority, wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX chime_jobs_state ON chime_jobs (state, name, job_group) WHERE state <> 'scheduled' AND forget_at IS NULL;
CREATE INDEX chime_jobs_finished ON chime_jobs (name, forget_at) WHERE forget_at IS NOT NULL;
CREATE INDEX chime_jobs_failed ON chime_jobs (name, key) WHERE failed_at IS NOT NULL;
CREATE INDEX chime_jobs_declared ON chime_jobs (name, key) WHERE revision IS NOT NULL;
CREATE INDEX chime_jobs_group ON chime_jobs (job_group, state, name) WHERE job_group IS NOT NULL AND state <> 'running';
CREATE INDEX chime_jobs_ready ON chime_jobs (job_group, name, priority, ready_at, ticket) WHERE ready_at IS NOT NULL;
CREATE INDEX chime_history_name ON chime_history (name, ended_at);
CREATE INDEX chime_history_job ON chime_history (name, key, ended_at);
ALTER TABLE chime_turns RENAME COLUMN is_held TO is_blocked;
ALTER TABLE chime_turns ADD COLUMN rate_per_second REAL;
ALTER TABLE chime_controls ADD COLUMN rate_per_second REAL;
CREATE INDEX chime_controls_paused ON chime_controls (job_group, name) WHERE paused_at IS NOT NULL AND resumed_at IS NULL;
CREATE INDEX chime_controls_limited ON chime_controls (job_group, name) WHERE limits IS NOT NULL;
CREATE INDEX chime_controls_declared ON chime_controls (name) WHERE instr(limits, '"declared"') > 0;
CREATE INDEX chime_turns_wake ON chime_turns (name, priority, wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX chime_turns_group ON chime_turns (job_group, name);

