//! What the examples of stored jobs share: commands from standard input.

use std::{
    error::Error,
    io::{self, BufRead, Write},
    process::ExitCode,
    thread,
    time::Duration,
};

use actix_chime::durable::Jobs;
use futures::StreamExt;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
};

const GRACE: Duration = Duration::from_secs(5);

/// Lines that are under way together share a commit.
const LINES_AT_ONCE: usize = 2048;

type Outcome<T> = Result<T, Box<dyn Error>>;

/// Starts the jobs, and prints what `apply` answers to the words of each line, until a signal comes.
pub fn serve(
    apply: impl AsyncFn(&Jobs, &[&str]) -> Outcome<String>,
    start: impl Future<Output = Outcome<Jobs>>,
) -> ExitCode {
    let served: Outcome<()> = actix::System::new().block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        let (jobs, mut lines) = (start.await?, read_lines());
        let answers = futures::stream::poll_fn(|cx| lines.poll_recv(cx))
            .map(|line| obey(&jobs, line, &apply));
        let reading = async {
            answers.buffered(LINES_AT_ONCE).for_each(async |answer| report(answer)).await;
            std::future::pending::<()>().await;
        };
        tokio::select! {
            () = reading => {}
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        jobs.shutdown(GRACE).await;
        Ok(())
    });
    served
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Reading blocks, so it has a thread of its own.
fn read_lines() -> mpsc::Receiver<Vec<u8>> {
    let (sender, lines) = mpsc::channel(LINES_AT_ONCE);
    thread::spawn(move || {
        let mut input = io::stdin().lock().split(b'\n').map_while(Result::ok);
        input.try_for_each(|line| sender.blocking_send(line))
    });
    lines
}

/// Blank lines and comments have no answer.
async fn obey(
    jobs: &Jobs,
    line: Vec<u8>,
    apply: &impl AsyncFn(&Jobs, &[&str]) -> Outcome<String>,
) -> Result<String, String> {
    let line = String::from_utf8(line).map_err(|_| "a line is not UTF-8")?;
    // Some editors begin a file with a byte order mark.
    let words: Vec<_> = line.trim_start_matches('\u{feff}').split_whitespace().collect();
    if words.first().is_none_or(|word| word.starts_with('#')) {
        return Ok(String::new());
    }
    apply(jobs, &words).await.map_err(|error| format!("{}: {error}", words.join(" ")))
}

/// Prints an answer, or an error.
pub fn report(answer: Result<String, String>) {
    // With nobody left to read the answers, the jobs still matter.
    match answer {
        Ok(answer) if answer.is_empty() => None,
        Ok(answer) => writeln!(io::stdout(), "{answer}").ok(),
        Err(error) => writeln!(io::stderr(), "error: {error}").ok(),
    };
}
