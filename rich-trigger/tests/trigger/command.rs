//! Running the command.

use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

pub struct Exit {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn command(folder: &Path, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_rich-trigger"));
    command.args(line.split_whitespace()).current_dir(folder).env("NANET_DEVICE", "device");
    command
}

pub fn spawn(command: &mut Command) -> Child {
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

pub fn run(folder: &Path, line: &str) -> Exit {
    Exit::from(&mut command(folder, line))
}

impl From<&mut Command> for Exit {
    fn from(command: &mut Command) -> Self {
        Self::of(spawn(command))
    }
}

impl Exit {
    pub fn of(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|b| String::from_utf8(b).unwrap());
        Self { code: output.status.code(), stdout, stderr }
    }

    pub fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| line.parse().unwrap()).collect()
    }

    #[track_caller]
    pub fn expect(self, code: i32, words: &str) -> Self {
        assert!(self.code == Some(code) && self.stderr.contains(words), "{}", self.stderr);
        self
    }
}
