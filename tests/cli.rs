//! The command line, as a process, on both stores. The application is this test, and is mostly down.

#[expect(dead_code, reason = "it is shared with the tests of stored jobs")]
#[path = "durable/server.rs"]
mod server;

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Command, Stdio},
    time::Duration,
};

use actix_chime::{JobError, JobResult, Retry, Schedule, TimerActor, durable::*};
use futures::future::try_join_all;
use serde_json::{Value, json};
use server::Server;

const MAIL: JobName<String, u32> = JobName::new("mail").with_output().retry(Retry::never());
const PATIENCE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

/// Fails with its payload, unless that is empty or asks it to wait.
async fn mail(run: Run<String>) -> JobResult<u32> {
    match run.payload().as_str() {
        "" => Ok(1),
        "wait" => Ok(run.wait("approval", SignalName::<u32>::new("approved")).await),
        error => Err(JobError::new(error.to_owned())),
    }
}

struct Said {
    code: i32,
    out: String,
    err: String,
}

struct Cli {
    store: String,
    _keep: (tempfile::TempDir, Option<Server>),
}

impl Cli {
    /// Neither has a store yet.
    async fn both() -> [Cli; 2] {
        let (folder, server) = (tempfile::tempdir().unwrap(), Server::start("fsync = off", &[]));
        let file = Cli {
            store: folder.path().join("jobs.db").display().to_string(),
            _keep: (folder, None),
        };
        [
            file,
            Cli {
                store: server.database().await,
                _keep: (tempfile::tempdir().unwrap(), Some(server)),
            },
        ]
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_chime"));
        command
            .env("CHIME_STORE", &self.store)
            .args(line.split(' ').map(|word| word.replace('~', " ")));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// A tilde stands for a space inside an argument.
    fn typing(&self, line: &str, input: &str) -> Said {
        let mut process = self.command(line).spawn().unwrap();
        process.stdin.take().unwrap().write_all(input.as_bytes()).ok();
        let output = process.wait_with_output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        Said { code: output.status.code().unwrap(), out, err }
    }

    #[track_caller]
    fn says(&self, line: &str, code: i32, part: &str) -> Said {
        let said = self.typing(line, "");
        let all = format!("{}{}", said.out, said.err);
        assert!(said.code == code && all.contains(part), "{line}: {} {all}", said.code);
        said
    }

    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.typing(&format!("{line} --json"), "").out).unwrap()
    }

    async fn application(&self) -> Jobs {
        let timers = TimerActor::builder().start().unwrap();
        Jobs::builder(&timers, Store::from_location(&self.store))
            .replica_name("app")
            .handler(MAIL, mail)
            .start()
            .await
            .unwrap()
    }
}

async fn fail(jobs: &Jobs, keys: &[String], error: &str) {
    try_join_all(
        keys.iter()
            .map(|key| jobs.schedule(MAIL, key, Schedule::after(Duration::ZERO), &error.into())),
    )
    .await
    .unwrap();
    for key in keys {
        jobs.await_result(MAIL, key, PATIENCE).await.unwrap_err();
    }
}

#[actix::test]
async fn only_migrate_makes_a_store() {
    for cli in Cli::both().await {
        for line in ["health", "jobs", "enqueue mail a", "pause --all --yes", "serve --port 0"] {
            let said = cli.says(line, 2, "chime migrate");
            assert!(!said.err.contains(server::PASSWORD));
        }
        assert!(
            !std::path::Path::new(&cli.store).exists() && cli.json("health")["error"].is_string()
        );
        cli.says("migrate", 0, "up to date");
        cli.says("health", 0, "All is well.");
        assert!(!cli.says("--help", 0, "CHIME_STORE").out.contains(&cli.store));
        cli.says("health --store=", 2, "--store");
        if let Some(server) = &cli._keep.1 {
            server.crash();
            cli.says("health", 2, "chime: ");
        }
    }
}

#[test]
fn a_file_of_the_application_or_of_an_earlier_release_is_left_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let [own, old] = ["shop.db", "old.db"].map(|name| folder.path().join(name));
    rusqlite::Connection::open(&own).unwrap().execute_batch("CREATE TABLE orders (id)").unwrap();
    std::fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/durable/fixtures/v2.sqlite"), &old)
        .unwrap();
    for (path, cause) in [(own, "has no store"), (old, "has format 2")] {
        let (before, cli) = (
            std::fs::read(&path).unwrap(),
            Cli { store: path.display().to_string(), _keep: (tempfile::tempdir().unwrap(), None) },
        );
        cli.says("jobs", 2, cause);
        assert!(std::fs::read(&path).unwrap() == before);
        cli.says(
            "next 30~2~*~*~* --zone europe/berlin --after 2027-03-27T12:00Z --count 1",
            0,
            "2027-03-28T01:00:00Z",
        );
        cli.says("next 61~*~*~*~*", 2, "61");
    }
}

#[actix::test]
async fn it_stores_signals_and_shows_jobs_while_the_application_is_down() {
    for cli in Cli::both().await {
        cli.says("migrate", 0, "");
        cli.says(
            r#"enqueue mail a "wait" --group acme --priority -3"#,
            0,
            "no replica that is alive handles",
        );
        cli.says(r#"enqueue mail a """#, 1, "--replace");
        cli.says("enqueue mail b {", 2, "not JSON");
        cli.says("enqueue mail b --at tomorrow", 2, "offset");
        cli.says(
            "enqueue other big 12345678901234567890123.10 --after 2~Days",
            0,
            "Stored other / big.",
        );
        cli.says("show other big --json", 0, r#""payload":12345678901234567890123.10"#);
        cli.says("health", 1, "No replica handles mail");
        cli.says("show mail a", 0, "No replica that is alive");
        cli.says("show mail b", 1, "no such job");
        for said in ["has the signal", "already"] {
            cli.says("signal mail a approved 7 --id event", 0, said);
        }
        cli.says("signal mail nobody approved", 2, "chime: ");
        assert_eq!(cli.json("jobs --state Scheduled --group acme")["jobs"][0]["priority"], -3);
        assert_eq!(cli.json("jobs --limit 1")["has_more"], true);

        let jobs = cli.application().await;
        assert_eq!(jobs.await_result(MAIL, "a", PATIENCE).await, Ok(7));
        let shown = cli.json("show mail a");
        assert_eq!([&shown["result"], &shown["steps"][0]["name"]], [&json!(7), &json!("approval")]);
        cli.says("history mail a", 0, "finished");
        let replicas = cli.json("replicas");
        assert_eq!(
            (replicas["alive"].as_array().unwrap().len(), &replicas["alive"][0]["name"]),
            (1, &json!("app"))
        );
        jobs.shutdown_now().await;
    }
}

#[actix::test]
async fn a_bulk_action_asks_first_and_reaches_only_what_it_showed() {
    for cli in Cli::both().await {
        let jobs = cli.application().await;
        fail(&jobs, &["a".into(), "b".into()], "status=503").await;
        cli.says("dismiss", 2, "--all");
        cli.says("dismiss --find= --yes", 2, "--find");
        cli.says("dismiss mail", 1, "Dismiss 2 jobs? [y/N] Nothing was done");
        assert_eq!(cli.typing("dismiss mail", "nope\n").code, 1);

        let mut asking = cli.command("dismiss mail --error 503").spawn().unwrap();
        let mut questions = BufReader::new(asking.stderr.take().unwrap());
        questions.read_until(b'?', &mut Vec::new()).unwrap();
        fail(&jobs, &Vec::from_iter((0..600).map(|n| n.to_string())), "status=503").await;
        asking.stdin.take().unwrap().write_all(b" Yes\r\n").unwrap();
        assert_eq!(asking.wait_with_output().unwrap().stdout, b"Dismissed 2 jobs.\n");
        cli.says("health", 1, "600 jobs of mail failed for good: status=503");

        jobs.shutdown_now().await;
        assert!(
            cli.says("retry --all --yes", 0, "Retried 600 jobs. Runs that start: 600.")
                .err
                .ends_with("500 of 600\n600 of 600\n")
        );
        cli.says("retry mail 7", 1, "does not apply");
        cli.says("cancel mail --find 59 -y", 0, "Cancelled 16 jobs.");
    }
}

#[actix::test]
async fn it_pauses_backfills_and_limits_and_says_what_still_holds() {
    for cli in Cli::both().await {
        let jobs = cli.application().await;
        let yearly = Schedule::cron(actix_chime::Cron::new("0 0 1 6 *", "UTC").unwrap());
        jobs.declare(MAIL, "yearly", 1, yearly, &String::new()).await.unwrap();
        jobs.schedule(MAIL, "later", Schedule::after(HOUR), &String::new()).await.unwrap();
        jobs.shutdown_now().await;
        cli.says("pause mial --yes", 2, "no such name");
        cli.says("pause --all", 1, "Pause all jobs? That is 2 jobs now");
        cli.says("pause mail --yes", 0, "Paused jobs named mail.");
        cli.says("health", 0, "There is a pause on jobs named mail");
        cli.says("pause mail later", 0, "Paused 1 job.");
        cli.says("resume --group acme -y", 0, "it was so already");
        cli.says("resume --all -y", 0, "Still paused one by one: 1 job.");
        cli.says("resume mail --each -y", 0, "Resumed 1 job.");
        cli.says("pause mail later", 0, "Paused 1 job.");
        for line in ["resume mail later", "run mail later", "resume --all -y"] {
            cli.says(line, 0, "The pause on jobs named mail still holds");
        }
        let backfill = "backfill mail yearly --from 2001-01-01T00:00Z --to 2020-12-31T00:00Z";
        cli.says(backfill, 1, "20");
        assert_eq!(cli.json(&format!("{backfill} --yes"))["runs"], 20);
        cli.says("show mail yearly", 0, "2001-06-01T00:00:00Z");
        cli.says("backfill mail yearly --stop", 0, "Stopped the backfill");
        cli.says("cancel mail", 1, "This ends 1 live schedule: mail / yearly.");

        cli.says("limit mial --concurrency 2", 2, "no such name");
        cli.says("limit mail --concurrency 0", 2, "pause the jobs instead");
        let limit = "limit mail --each-group --concurrency 2 --per-second 0.5";
        cli.says(limit, 1, "Now: no limit. Afterwards: 2 at once, and 0.5 a second");
        assert_eq!(cli.json("limit")["limits"], json!([]));
        cli.says(&format!("{limit} --yes"), 0, "has changed");
        cli.says("limit", 0, "each group  2");
        cli.says("limit mail --each-group --clear -y", 0, "Afterwards: no limit.");
        assert_eq!(cli.json("limit")["limits"], json!([]));
    }
}

#[actix::test]
async fn keys_and_errors_send_no_control_code_to_the_terminal() {
    const KEY: &str = "a\x1b[2J\t\r\u{9b}\u{202e}\x7f";
    for cli in Cli::both().await {
        let jobs = cli.application().await;
        fail(&jobs, &[KEY.into()], &format!("{KEY}\nsecond line")).await;
        jobs.shutdown_now().await;
        for line in ["health", "jobs", &format!("show mail {KEY}"), "history mail", "retry mail"] {
            for line in [line.into(), format!("{line} --json")] {
                let Said { out, err, .. } = cli.typing(&line, "");
                let all = out + &err;
                assert!(
                    all.contains("1b")
                        && all.chars().all(|it| it == '\n' || !it.is_control() && it != '\u{202e}'),
                    "{line}: {all:?}"
                );
            }
        }
        assert_eq!(cli.json("jobs")["jobs"][0]["key"], KEY);
    }
}

#[actix::test]
async fn it_serves_the_dashboard_to_whoever_has_its_link() {
    for cli in Cli::both().await {
        cli.says("migrate", 0, "");
        cli.says("enqueue mail a \"secret\"", 0, "");
        let (mut process, mut link) =
            (cli.command("serve --port 0 --hide-payloads").spawn().unwrap(), String::new());
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut link).unwrap();
        let (host, token) = link.trim().trim_start_matches("http://").split_once("/?").unwrap();
        let get = |page: &str| {
            let (mut stream, mut answer) = (TcpStream::connect(host).unwrap(), String::new());
            write!(stream, "GET /{page} HTTP/1.1\r\nhost: {host}\r\nconnection: close\r\n\r\n")
                .unwrap();
            stream.read_to_string(&mut answer).unwrap();
            answer
        };
        let pages =
            [get(&format!("?{token}")), get(&format!("job?name=mail&key=a&{token}")), get("jobs")];
        process.kill().unwrap();
        process.wait().unwrap();
        assert_eq!(pages.each_ref().map(|it| &it[9..12]), ["200", "200", "403"]);
        assert!(!pages[1].contains("secret"));
    }
}

#[test]
fn refused_messages_are_listed_and_dismissed() {
    let folder = tempfile::tempdir().unwrap();
    let cli =
        Cli { store: folder.path().join("jobs.db").display().to_string(), _keep: (folder, None) };
    cli.says("migrate", 0, "");
    let mistake = "INSERT INTO chime_inbox (name, key, payload) VALUES ('mail', '7', '{oops')";
    rusqlite::Connection::open(&cli.store).unwrap().execute(mistake, []).unwrap();
    cli.says("health", 1, "were refused");
    cli.says("refused", 0, "mail  7");
    cli.says("refused --dismiss", 1, "Dismiss these 1?");
    cli.says("refused --dismiss --yes", 0, "Dismissed 1.");
    cli.says("health", 0, "All is well");
}
