//! Real processes: this test program started again, as an example or as a replica
//! whose jobs take time, or to count its own threads and descriptors.

use std::{
    env,
    fs::File,
    io::{self, BufRead, BufReader, Write},
    os::unix::process::CommandExt,
    path::Path,
    process::{self, ChildStdin, Command, ExitCode, Stdio},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use actix::{Actor, Context, Handler};
use actix_chime::{
    Event, Pool, Schedule, TimerActor,
    durable::{JobName, Jobs, Run},
};
use nix::{
    sys::{
        prctl::set_pdeathsig,
        resource::{Resource, getrlimit, setrlimit},
        signal::{SigHandler, Signal, kill, signal},
    },
    unistd::Pid,
};

use crate::{
    place::{self, PATIENCE, eventually},
    world::{describe, pool, secs},
};

#[expect(dead_code, reason = "its `main` reads arguments, which here are the test runner's")]
#[path = "../../examples/reminders.rs"]
mod example;

#[expect(dead_code, reason = "its `main` reads arguments, which here are the test runner's")]
#[expect(clippy::duplicate_mod, reason = "each example has the module `console`")]
#[path = "../../examples/webhooks.rs"]
mod webhooks;

#[expect(dead_code, reason = "its `main` reads arguments, which here are the test runner's")]
#[expect(clippy::duplicate_mod, reason = "each example has the module `console`")]
#[path = "../../examples/orders.rs"]
mod orders;

/// The lease of the program `replica`.
const LEASE: Duration = secs(2);

/// The payload is how many milliseconds the job takes.
pub const SLEEP: JobName<u64> = JobName::new("sleep");

#[test]
#[ignore = "not a test: the entry point of the processes that tests start"]
fn main() {
    let (Ok(program), Ok(store)) = (env::var("CHILD_PROGRAM"), env::var("CHILD_STORE")) else {
        return;
    };
    if program == "reminders" {
        process::exit(i32::from(example::run(&store) != ExitCode::SUCCESS));
    }
    if let Some(options) = program.strip_prefix("webhooks") {
        let arguments = options.split_whitespace().map(String::from).chain([store]);
        process::exit(i32::from(webhooks::run(arguments) != ExitCode::SUCCESS));
    }
    if let Some(options) = program.strip_prefix("example orders") {
        let arguments = [store].into_iter().chain(options.split_whitespace().map(String::from));
        process::exit(i32::from(orders::run(arguments) != ExitCode::SUCCESS));
    }
    match program.as_str() {
        "creditor" => actix::System::new().block_on(crate::exactly_once::creditor(&store)),
        "cycles" => actix::System::new().block_on(crate::resources::cycles(&store)),
        "cancels" => actix::System::new().block_on(crate::resources::cancels(&store)),
        "orders" => crate::enqueue::place_orders(&store),
        "soak replica" => crate::soak::replica(),
        // However loaded the machine is, it does not lose a lease.
        "steady replica" => actix::System::new().block_on(replica(&store, PATIENCE)),
        _ => actix::System::new().block_on(replica(&store, LEASE)),
    }
    process::exit(0);
}

struct Printer;

impl Actor for Printer {
    type Context = Context<Self>;
}

impl Handler<Event> for Printer {
    type Result = ();

    fn handle(&mut self, event: Event, _: &mut Context<Self>) {
        println!("event {}", describe(&event));
    }
}

/// Obeys `add KEY DELAY_MS WORK_MS`, `disk BYTES` and `shutdown`.
async fn replica(store: &str, lease: Duration) {
    let logs = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    logs.with_writer(io::stderr).init();
    let timers = TimerActor::builder().start().unwrap();
    let jobs = Jobs::builder(&timers, place::store(store))
        .pool(&pool(&timers, Pool::builder().workers(8)).await)
        .lease(lease)
        .max_takeovers(env::var("CHILD_TAKEOVERS").map_or(25, |it| it.parse().unwrap()))
        .poll(Duration::from_millis(500))
        .subscribe_events(Printer.start().recipient())
        .blocking_handler(SLEEP, |run: Run<u64>| {
            println!("began {} {}", run.key(), run.id());
            thread::sleep(Duration::from_millis(*run.payload()));
            if run.key() == "patient" {
                futures::executor::block_on(run.cancelled());
            }
            if run.key() == "poison" {
                kill(Pid::this(), Signal::SIGKILL)?;
            }
            println!("ended {}", run.key());
            Ok(())
        });
    let jobs = jobs.start().await.unwrap();
    println!("ready");
    let (sender, mut lines) = tokio::sync::mpsc::unbounded_channel();
    thread::spawn(move || io::stdin().lines().try_for_each(|line| sender.send(line.unwrap())));
    while let Some(line) = lines.recv().await {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["add", key, delay, work] => {
                let when = Schedule::after(Duration::from_millis(delay.parse().unwrap()));
                let (jobs, key, work) = (jobs.clone(), key.to_owned(), work.parse().unwrap());
                actix::spawn(async move {
                    match jobs.schedule(SLEEP, &key, when, &work).await {
                        Ok(_) => println!("stored {key}"),
                        Err(error) => println!("refused {key} {error}"),
                    }
                });
            }
            ["disk", bytes] => limit_files(bytes.parse().unwrap()),
            ["shutdown"] => {
                return println!("stopped {}", jobs.shutdown(secs(60)).await.is_empty());
            }
            _ => panic!("unknown command {line}"),
        }
    }
}

/// Makes this process's writes past a size fail, as on a full disk.
fn limit_files(bytes: u64) {
    // SAFETY: ignoring a signal installs no handler, so no code runs in a signal's context.
    unsafe { signal(Signal::SIGXFSZ, SigHandler::SigIgn) }.unwrap();
    let (_, most) = getrlimit(Resource::RLIMIT_FSIZE).unwrap();
    setrlimit(Resource::RLIMIT_FSIZE, bytes.min(most), most).unwrap();
}

/// A process, which is killed when this is dropped, and the lines that it has printed.
pub struct Child {
    process: process::Child,
    input: Option<ChildStdin>,
    lines: Arc<Mutex<Vec<(Instant, String)>>>,
    reader: Option<thread::JoinHandle<()>>,
}

impl Child {
    pub fn start(program: &str, store: &str) -> Child {
        Child::of(Command::new(env::current_exe().unwrap()), program, store)
    }

    /// It appends what it prints to a file.
    pub fn logging(program: &str, store: &str, log: &Path) -> Child {
        let log = File::options().create(true).append(true).open(log).unwrap();
        let mut command = Command::new(env::current_exe().unwrap());
        command.stdout(log.try_clone().unwrap()).stderr(log);
        let mut process = Child::spawn(command, program, store);
        Child { input: process.stdin.take(), process, lines: Arc::default(), reader: None }
    }

    fn spawn(mut command: Command, program: &str, store: &str) -> process::Child {
        command.args(["child::main", "--exact", "--ignored", "--nocapture", "--quiet"]);
        command.env("CHILD_PROGRAM", program).env("CHILD_STORE", store).stdin(Stdio::piped());
        // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
        unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) };
        command.spawn().unwrap()
    }

    /// `command` is this test program, or a release's.
    pub fn of(mut command: Command, program: &str, store: &str) -> Child {
        let (output, writer) = io::pipe().unwrap();
        command.stdout(writer.try_clone().unwrap()).stderr(writer);
        let mut process = Child::spawn(command, program, store);
        let lines = Arc::<Mutex<Vec<_>>>::default();
        let sink = lines.clone();
        let reader = thread::spawn(move || {
            BufReader::new(output)
                .lines()
                .for_each(|line| sink.lock().unwrap().push((Instant::now(), line.unwrap())));
        });
        Child { input: process.stdin.take(), process, lines, reader: Some(reader) }
    }

    pub async fn replica(store: &str) -> Child {
        let child = Child::start("replica", store);
        child.awaits("ready").await;
        child
    }

    pub fn write(&mut self, text: impl AsRef<[u8]>) {
        if let Err(error) = self.input.as_mut().unwrap().write_all(text.as_ref()) {
            panic!("{error}: the process has ended with {:?}", self.process.wait());
        }
    }

    pub fn end_input(&mut self) {
        self.input = None;
    }

    /// What follows `prefix` in each line that begins with it.
    pub fn said(&self, prefix: &str) -> Vec<String> {
        self.said_when(prefix).into_iter().map(|(_, line)| line).collect()
    }

    /// The same, with when each line was read.
    pub fn said_when(&self, prefix: &str) -> Vec<(Instant, String)> {
        let lines = self.lines.lock().unwrap();
        lines
            .iter()
            .filter_map(|(at, line)| Some((*at, line.strip_prefix(prefix)?.to_owned())))
            .collect()
    }

    /// The lines since the last call, which are then forgotten.
    pub fn take_lines(&self) -> Vec<String> {
        self.lines.lock().unwrap().drain(..).map(|(_, line)| line).collect()
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn is_alive(&mut self) -> bool {
        self.process.try_wait().unwrap().is_none()
    }

    pub async fn awaits(&self, prefix: &str) {
        eventually(&format!("a process says {prefix:?}"), async || !self.said(prefix).is_empty())
            .await;
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.id() as i32), signal).unwrap();
    }

    /// Waits for its end and its last line, and says whether it succeeded.
    pub async fn wait(&mut self) -> bool {
        eventually("a process ends", async || self.process.try_wait().unwrap().is_some()).await;
        self.reader.take().into_iter().for_each(|reader| reader.join().unwrap());
        self.process.wait().unwrap().success()
    }

    pub async fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        assert!(!self.wait().await);
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
        if thread::panicking() {
            self.reader.take().map(thread::JoinHandle::join);
            let lines = self.said("");
            println!("a process's last lines: {:#?}", &lines[lines.len().saturating_sub(20)..]);
        }
    }
}
