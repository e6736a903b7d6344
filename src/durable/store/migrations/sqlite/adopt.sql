-- Formats 1 and 2 had a file to themselves, with no ledger and no prefix. Such a store takes the first
-- step here, and the second if it has the tables of format 2.

-- Step: adopting the table of format 1
-- Each transaction of an earlier release reads this number first, and stops if it is too high.
PRAGMA user_version = 3;
ALTER TABLE jobs RENAME TO chime_old_jobs;
INSERT INTO chime_migrations VALUES (1, NULL);

-- Step: adopting the tables of format 2
DROP INDEX history_name;
DROP INDEX history_job;
DROP INDEX turns_wake;
DROP INDEX turns_group;
ALTER TABLE replicas RENAME TO chime_replicas;
ALTER TABLE history RENAME TO chime_history;
ALTER TABLE controls RENAME TO chime_controls;
ALTER TABLE turns RENAME TO chime_turns;
INSERT INTO chime_migrations VALUES (2, NULL);
