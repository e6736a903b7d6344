//! What Prometheus is told, and the alert rules, both checked by `promtool`.

use std::{io::Seek, io::Write, process::Command, time::Duration};

use actix_chime::{durable::*, *};
use metrics_exporter_prometheus::PrometheusBuilder;

use crate::{
    server::Server,
    site::{HOUR, eventually},
};

fn promtool(arguments: &[&str], input: &str) {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_bytes()).and_then(|()| file.rewind()).unwrap();
    let output = Command::new("promtool").args(arguments).stdin(file).output();
    let output =
        output.expect("promtool runs (Debian has it in `promtool`, or before 13 in `prometheus`)");
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&said));
}

#[test]
fn the_alert_rules_fire_when_they_should() {
    promtool(&["check", "rules", "docs/alerts.yml"], "");
    promtool(&["test", "rules", "tests/dashboard/alerts.yml"], "");
}

#[actix::test]
async fn the_metrics_are_right_well_formed_documented_and_name_no_key_or_group() {
    const COUNTED: JobName<bool> = JobName::new("counted");
    const WAITING: JobName<()> = JobName::new("waiting \"quoted\"");
    let prometheus =
        PrometheusBuilder::new().set_buckets(Metrics::BUCKETS).unwrap().install_recorder().unwrap();
    let server = Server::start("", &[]);
    let timers = TimerActor::builder().record_lateness(true).start().unwrap();
    let pool = Pool::builder().start_tasks(&timers, "measured").await.unwrap();
    let handler =
        async |run: Run<bool>| if *run.payload() { Ok(()) } else { Err(JobError::new("no")) };
    let jobs = Jobs::builder(&timers, Store::postgres(server.database().await));
    let jobs =
        jobs.call_timeout(Duration::from_secs(3)).handler(COUNTED, handler).start().await.unwrap();
    let metrics = Metrics::new(&timers).pool(&pool).jobs(&jobs);
    let shows = async |lines: &[&str]| {
        let holds = async || {
            metrics.refresh().await;
            let text = prometheus.render();
            lines.iter().all(|line| text.lines().any(|it| it == *line))
        };
        eventually(&format!("it has {lines:#?}"), holds).await;
    };

    let now = || Schedule::after(Duration::ZERO).group("secret-group").retry(Retry::attempts(1));
    for (key, succeeds) in [("secret-1", true), ("secret-2", true), ("secret-3", false)] {
        jobs.schedule(COUNTED, key, now(), &succeeds).await.unwrap();
    }
    jobs.schedule(WAITING, "secret-4", now(), &()).await.unwrap();
    jobs.schedule(WAITING, "secret-5", Schedule::after(HOUR), &()).await.unwrap();
    jobs.declare(COUNTED, "hourly", 1, Schedule::every(HOUR), &true).await.unwrap();
    timers.do_send(Schedule::after(Duration::ZERO).run(&pool, async |_| Ok(())));
    shows(&[
        r#"chime_job_runs_total{name="counted",outcome="finished"} 2"#,
        r#"chime_job_runs_total{name="counted",outcome="failed"} 1"#,
        r#"chime_job_duration_seconds_count{name="counted"} 3"#,
        r#"chime_job_lateness_seconds_bucket{name="counted",le="+Inf"} 3"#,
        r#"chime_jobs{name="counted",state="failed"} 1"#,
        r#"chime_jobs_due{name="waiting \"quoted\""} 1"#,
        r#"chime_pool_runs_total{pool="measured",outcome="finished"} 1"#,
        r#"chime_pool_duration_seconds_count{pool="measured"} 1"#,
        "chime_store_up 1",
        r#"chime_concerns{kind="no_handler",severity="urgent",name="waiting \"quoted\""} 1"#,
        r#"chime_job_last_success_timestamp_seconds{name="counted",key="hourly"} 0"#,
    ])
    .await;
    jobs.act_on_all(Query::all().name(WAITING), Action::Delete).await.unwrap();
    shows(&[
        r#"chime_jobs_due{name="waiting \"quoted\""} 0"#,
        r#"chime_concerns{kind="no_handler",severity="urgent",name="waiting \"quoted\""} 0"#,
    ])
    .await;

    let text = prometheus.render();
    promtool(&["check", "metrics"], &text);
    assert!(!text.contains("secret"));
    let names = |text: &str| {
        let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
        let names = words.filter(|it| it.len() > 6 && it.starts_with("chime_"));
        let stem = |it: &str| {
            ["_bucket", "_count", "_sum"]
                .iter()
                .fold(it, |it, end| it.trim_end_matches(end))
                .to_owned()
        };
        std::collections::BTreeSet::from_iter(names.map(stem))
    };
    assert_eq!(names(include_str!("../../docs/dashboard.md")), names(&text));
    assert!(names(include_str!("../../docs/alerts.yml")).is_subset(&names(&text)));

    server.crash();
    shows(&["chime_store_up 0"]).await;
    let errors = r#"chime_store_errors_total{kind="unavailable"} "#;
    let has_errors = async || {
        prometheus.render().lines().any(|it| it.strip_prefix(errors).is_some_and(|it| it != "0"))
    };
    eventually("the errors are counted", has_errors).await;
}
