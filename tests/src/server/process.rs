//! A child process that does not outlive its owner.

use std::process::Child;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

pub(super) struct Process {
    child: Child,
    frozen: bool,
}

impl Process {
    pub(super) fn new(child: Child) -> Self {
        Self { child, frozen: false }
    }

    pub(super) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(super) fn has_exited(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    pub(super) fn is_running(&mut self) -> bool {
        !self.frozen && !self.has_exited()
    }

    pub(super) fn freeze(&mut self) {
        self.signal(Signal::STOP);
        // A signal arrives some time after it is sent. `NOWAIT` leaves an exit for `Child` to reap.
        let stopped = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        rustix::io::retry_on_intr(|| waitid(WaitId::Pid(Pid::from_child(&self.child)), stopped))
            .expect("the server stops");
        self.frozen = true;
    }

    pub(super) fn thaw(&mut self) {
        self.signal(Signal::CONT);
        self.frozen = false;
    }

    fn signal(&mut self, signal: Signal) {
        // The id of a process that has been reaped may belong to another.
        assert!(!self.has_exited(), "the server has exited");
        kill_process(Pid::from_child(&self.child), signal).expect("the server takes the signal");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // SIGKILL ends a stopped process too. Both calls fail only if it is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
