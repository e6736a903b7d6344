//! Running one test in a process of its own, and looking at that process.

use std::{
    env, fs,
    os::unix::process::CommandExt,
    process::{Child, Command, Stdio},
};

use nix::{
    sys::{
        prctl::set_pdeathsig,
        signal::{Signal, kill},
    },
    unistd::Pid,
};

const CHILD: &str = "CHIME_TEST_CHILD";

/// Starts the calling test again, alone in a new process. In that process it returns `None`.
pub fn fork_test(stdout: Stdio) -> Option<Child> {
    if env::var_os(CHILD).is_some() {
        return None;
    }
    let thread = std::thread::current();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([thread.name().unwrap(), "--exact", "--nocapture", "--quiet"]);
    command.env(CHILD, "1").env("RUST_BACKTRACE", "0").stdout(stdout);
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) };
    Some(command.spawn().unwrap())
}

/// Runs the rest of the calling test where no other test changes the process's figures.
pub fn alone(test: impl FnOnce()) {
    const DONE: &str = "the test ran to its end";
    let Some(child) = fork_test(Stdio::piped()) else {
        test();
        return println!("{DONE}");
    };
    let output = child.wait_with_output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && said.contains(DONE), "{}\n{said}", output.status);
}

pub fn signal(child: &Child, signal: Signal) {
    kill(Pid::from_raw(child.id() as i32), signal).unwrap();
}

/// A figure from `/proc/self/status`, in its own unit.
pub fn status(field: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap();
    line.split_whitespace().next().unwrap().parse().unwrap()
}

pub fn resident_kib() -> u64 {
    status("VmRSS")
}

pub fn descriptors_and_threads() -> (usize, u64) {
    (fs::read_dir("/proc/self/fd").unwrap().count(), status("Threads"))
}
