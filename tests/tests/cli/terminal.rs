//! `mcpfence top` in a real terminal emulator: a tmux of this test's own.

use mcpfence_tests::*;

use crate::squeezed;

pub struct Terminal(Actor);

impl Terminal {
    /// Runs `top` and then prints its exit status, and whether the terminal echoes again.
    /// SIGHUP is ignored, as under `nohup`.
    pub fn top(sandbox: &Sandbox, daemon: &Daemon, user: User, width: u16, height: u16) -> Self {
        let terminal = Self(sandbox.outside(user));
        let script = format!(
            "trap '' HUP; mcpfence top --socket {}; echo exit $? $(stty -a | grep -o ' -*echo '); exec cat",
            daemon.setup.socket.display()
        );
        let [width, height] = [width, height].map(|size| size.to_string());
        terminal.tmux(&["new-session", "-d", "-x", &width, "-y", &height, &script]);
        terminal
    }

    pub fn tmux(&self, args: &[&str]) -> String {
        let mut command = self.0.command("tmux");
        command
            .args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.0.home().join("tmux"));
        run(command.args(args)).success().stdout
    }

    pub fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    /// Waits until the screen has all of `parts`, and returns it.
    #[track_caller]
    pub fn shows(&self, parts: &[&str]) -> String {
        let mut last = String::new();
        wait_until(&format!("{parts:?} on the screen"), || {
            let screen = self.tmux(&["capture-pane", "-p"]);
            if screen != last {
                println!("{screen}");
                last = screen;
            }
            parts.iter().all(|part| squeezed(&last).contains(part))
        });
        last
    }
}
