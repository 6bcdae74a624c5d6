//! Cards, commands and private wires for one test. Every helper panics when it fails.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use clop::{Buffer, ClopConfig, Device, Poll, Ring};
use nanet_engine::counters::Ledger;
use nanet_testbed::namespace::Namespace;
use nanet_testbed::network::{Lab, Wire};
use nanet_testbed::process::Process;
pub use nanet_testbed::skip::{is_root, skip};
pub use nanet_testbed::wait::TIMEOUT;
use nanet_testbed::{card, wait};
use nanet_traffic::Generator;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Signal;
use tempfile::TempDir;

pub const NANET_EMU: &str = env!("CARGO_BIN_EXE_nanet-emu");
pub const NOBODY: u32 = 65534;
pub const PORT: u16 = 58913;

/// A private network with one veth pair.
pub struct Bench {
    pub lab: Lab,
    pub wire: Wire,
}

impl Bench {
    pub fn new(queues: u32, mtu: u32) -> Option<Self> {
        is_root().then(|| {
            let mut lab = Lab::new().unwrap();
            Self { wire: lab.wire(queues, mtu).unwrap(), lab }
        })
    }

    pub fn target(&self) -> SocketAddr {
        (self.wire.card.ipv4, PORT).into()
    }

    /// A card with one xdp channel on [`PORT`].
    pub fn card(&self, options: &str) -> Card {
        Card::start_in(&self.lab.card, &format!("--channel xdp:card0:{PORT} {options}"))
    }

    /// Runs a command in the card's namespace.
    pub fn run(&self, command: &mut Command) -> Exit {
        self.lab.card.run(|| Exit::of(command)).unwrap()
    }

    /// Runs a tool that must succeed, on the card's side.
    #[track_caller]
    pub fn near(&self, line: &str) -> String {
        self.lab.card.tool(line).unwrap()
    }

    /// The same on the detector's side.
    #[track_caller]
    pub fn far(&self, line: &str) -> String {
        self.lab.detector.tool(line).unwrap()
    }

    pub fn generate(&self, generator: &Generator) -> u64 {
        self.lab.detector.run(|| generator.run(&AtomicBool::new(false))).unwrap().unwrap().sent
    }

    /// An ordinary socket on the detector's side, for both IP versions.
    pub fn detector_socket(&self) -> UdpSocket {
        let socket = self.lab.detector.run(|| UdpSocket::bind("[::]:0")).unwrap().unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket
    }

    /// Sends a capture's frames as they are.
    pub fn replay(&self, file: &Path) {
        self.far(&format!("tcpreplay -q --pps 2000 -i detector0 {}", file.display()));
    }

    pub fn has_program(&self) -> bool {
        self.near("ip link show card0").contains("prog/xdp")
    }
}

/// `nanet-emu`, with arguments that hold no spaces.
pub fn nanet_emu(arguments: &str) -> Command {
    command(NANET_EMU.as_ref(), arguments)
}

/// Runs `nanet-emu` in a folder.
pub fn run_in(place: impl AsRef<Path>, arguments: &str) -> Exit {
    Exit::of(nanet_emu(arguments).current_dir(place))
}

/// A folder with the capture `in`, which `gen` makes with these options.
pub fn generated(options: &str) -> TempDir {
    let place = folder();
    run_in(&place, &format!("gen --out in {options}")).succeeded();
    place
}

/// The file `ledger` in a folder.
pub fn saved_ledger(place: impl AsRef<Path>) -> Ledger {
    serde_json::from_slice(&fs::read(place.as_ref().join("ledger")).unwrap()).unwrap()
}

/// The next datagram's payload and sender.
pub fn receive(socket: &UdpSocket) -> (Vec<u8>, SocketAddr) {
    let mut payload = vec![0; 1 << 16];
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    let (length, sender) = socket.recv_from(&mut payload).unwrap();
    (payload[..length].into(), (sender.ip().to_canonical(), sender.port()).into())
}

/// `nanet-emu` as a user without any privilege, who may not be able to reach the build folder.
pub fn as_nobody(folder: &Path, arguments: &str) -> Command {
    let mut command = command(&public_copy(folder), arguments);
    command.uid(NOBODY).gid(NOBODY).current_dir(folder);
    command
}

pub fn public_copy(folder: &Path) -> PathBuf {
    let copy = folder.join("nanet-emu");
    // Another process copies it. If this one did, a child that another test forks could inherit
    // the open file, and running the copy would fail with ETXTBSY.
    assert!(
        copy.exists()
            || Command::new("install").arg(NANET_EMU).arg(&copy).status().unwrap().success()
    );
    copy
}

pub fn command(program: &Path, arguments: &str) -> Command {
    let mut command = Command::new(program);
    command.args(arguments.split_whitespace()).env_remove("NANET_DEVICE").env_remove("SUDO_UID");
    command
}

/// A temporary folder that any user may write to.
pub fn folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
    folder
}

/// Calls `probe` until it has a value. `what` describes the awaited state, for the failure message.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    wait::value(&format!("this: {what}"), || Ok(probe())).unwrap()
}

/// Sets a flag when it goes out of scope, so that another thread stops even after a panic.
pub struct SetOnDrop<'a>(pub &'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

pub fn spawn(command: &mut Command) -> Process {
    Process::spawn(command).unwrap()
}

/// How a command ended.
#[derive(Debug)]
pub struct Exit {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// Waits on a process. Each panics if its condition never holds.
pub trait ProcessExt {
    /// Stops it with SIGSTOP, and waits until every thread has stopped.
    fn freeze(&self);
    /// Waits for 100 ms in which it uses no CPU time, and no thread wakes but the main one.
    fn await_idle(&self);
    /// Waits until its stderr contains `words`.
    fn await_log(&self, words: &str);
    fn wait(&mut self) -> Exit;
}

impl ProcessExt for Process {
    fn freeze(&self) {
        self.signal(Signal::STOP);
        eventually("it stops", || {
            self.threads().iter().all(|thread| thread["State"].starts_with('T')).then_some(())
        });
    }

    fn await_idle(&self) {
        let activity = || {
            let stat = fs::read_to_string(format!("/proc/{}/stat", self.id())).unwrap();
            let ticks: Vec<String> = stat.split(' ').skip(13).take(2).map(Into::into).collect();
            let sleeps = |thread: &HashMap<String, String>| {
                thread["State"].starts_with('S').then(|| thread["voluntary_ctxt_switches"].clone())
            };
            Some((ticks, self.threads()[1..].iter().map(sleeps).collect::<Option<Vec<_>>>()?))
        };
        eventually("it is idle", || {
            let before = activity()?;
            thread::sleep(Duration::from_millis(100));
            (activity()? == before).then_some(())
        });
    }

    fn await_log(&self, words: &str) {
        eventually(&format!("it logs `{words}`"), || self.stderr().contains(words).then_some(()));
    }

    fn wait(&mut self) -> Exit {
        Exit { code: self.await_exit().unwrap(), stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Exit {
    pub fn of(command: &mut Command) -> Self {
        spawn(command).wait()
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self
    }

    /// Asserts the exit after a loss, whose one line has `words`.
    #[track_caller]
    pub fn lost(self, words: &str) -> Self {
        let verdict =
            self.stderr.lines().last().and_then(|line| line.split_once("data was lost: "));
        assert!(self.code == Some(3) && verdict.unwrap().1.contains(words), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn lost_if(self, has_lost: bool) -> Self {
        if has_lost { self.lost("") } else { self.succeeded() }
    }

    /// Asserts an ordinary error exit, whose message has `words` and a remedy.
    #[track_caller]
    pub fn failed_with(&self, words: &str) {
        assert!(matches!(self.code, Some(1 | 2)), "{self:#?}");
        // The remedy of an earlier warning does not count.
        let has_remedy =
            self.stderr.split_once("error: ").is_some_and(|(_, rest)| rest.contains("help"));
        assert!(self.stderr.contains(words) && has_remedy, "{}", self.stderr);
    }
}

pub struct Card {
    pub process: Process,
    pub folder: TempDir,
}

impl Card {
    pub fn start(options: &str) -> Self {
        Self::start_with(folder(), |arguments| nanet_emu(&format!("{arguments} {options}")))
    }

    pub fn start_in(namespace: &Namespace, options: &str) -> Self {
        namespace.run(|| Self::start(options)).unwrap()
    }

    /// A card with one udp channel on loopback, and a socket that sends to it.
    pub fn on_loopback(options: &str) -> (Self, UdpSocket) {
        let card = Self::start(&format!("--channel udp:127.0.0.1:0 {options}"));
        let socket = card.socket_to(0);
        (card, socket)
    }

    /// A card whose first channel replays `capture`.
    pub fn replaying(capture: &[u8], options: &str) -> Self {
        let place = folder();
        let file = place.path().join("in");
        fs::write(&file, capture).unwrap();
        let options = format!("--channel pcap:{} {options}", file.display());
        Self::start_with(place, |run| nanet_emu(&format!("{run} {options}")))
    }

    /// `make` gets the start of the command line, and adds its own options.
    pub fn start_with(folder: TempDir, make: impl FnOnce(&str) -> Command) -> Self {
        let place = folder.path().display();
        let process =
            spawn(&mut make(&format!("run --device {place}/device --ledger {place}/ledger")));
        Self { process: card::await_ready(process).unwrap(), folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn socket_to(&self, channel: usize) -> UdpSocket {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.connect(self.ledger().channels[channel].spec.strip_prefix("udp:").unwrap()).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket
    }

    pub fn open(&self) -> Device {
        Device::open(self.path("device")).unwrap()
    }

    pub fn register(&self, config: ClopConfig) -> Ring {
        self.open().register(config).unwrap()
    }

    /// Starts `recv`, and waits until it has registered.
    pub fn recv(&self, mut command: Command) -> Process {
        let process = spawn(command.env("NANET_DEVICE", self.path("device")));
        self.until("recv registers", |ledger| {
            ledger.clops.iter().any(|clop| clop.pid == process.id())
        });
        process
    }

    pub fn ledger(&self) -> Ledger {
        card::ledger(&self.open()).unwrap()
    }

    /// The address of `--metrics`, from the log.
    pub fn metrics_address(&self) -> SocketAddr {
        let log = self.process.stderr();
        log.split_once("http://").unwrap().1.split_once('/').unwrap().0.parse().unwrap()
    }

    /// The fields of `/proc/PID/task/TID/stat` for its first poll thread.
    pub fn poll_thread_stat(&self) -> Vec<String> {
        let stat = self.process.thread_files("stat").find(|stat| stat.contains("(nanet-poll)"));
        stat.unwrap().split(' ').map(Into::into).collect()
    }

    pub fn until(&self, what: &str, holds: impl Fn(&Ledger) -> bool) -> Ledger {
        eventually(what, || Some(self.ledger()).filter(&holds))
    }

    /// Stops it with SIGTERM, and returns its final ledger.
    pub fn stop(&mut self) -> Ledger {
        self.process.signal(Signal::TERM);
        self.process.wait().succeeded();
        self.final_ledger()
    }

    /// [`Self::stop`], for a card that has lost data in a way that `words` name.
    #[track_caller]
    pub fn stop_after_loss(&mut self, words: &str) -> Ledger {
        self.process.signal(Signal::TERM);
        self.process.wait().lost(words);
        self.final_ledger()
    }

    /// The ledger of a card that has exited, which must balance.
    pub fn final_ledger(&self) -> Ledger {
        let ledger = saved_ledger(&self.folder);
        assert!(ledger.balances() && ledger.records.pending == 0, "{ledger}");
        assert!(!self.path("device").exists());
        ledger
    }
}

pub fn next(ring: &mut Ring) -> Buffer {
    match ring.wait_for(TIMEOUT).unwrap() {
        Poll::Ready(buffer) => buffer,
        other => panic!("no buffer: {other:?}"),
    }
}

pub fn is_readable(ring: &Ring, timeout: Duration) -> bool {
    let timeout = Timespec::try_from(timeout).unwrap();
    poll(&mut [PollFd::new(ring, PollFlags::IN)], Some(&timeout)).unwrap() == 1
}

/// Sends `request` to a metrics server, and returns all that it answers.
pub fn http(address: SocketAddr, request: &[u8]) -> String {
    let (mut client, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    client.set_read_timeout(Some(TIMEOUT)).unwrap();
    // The card may hang up on a bad request before it has all been sent.
    let _ = client.write_all(request).and_then(|()| client.read_to_string(&mut answer));
    answer
}

pub fn scrape(address: SocketAddr) -> String {
    http(address, b"GET /metrics HTTP/1.1\r\n\r\n")
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// The next `count` records.
pub fn take(ring: &mut Ring, count: usize) -> Vec<Vec<u8>> {
    let mut records = Vec::new();
    while records.len() < count {
        records.extend(next(ring).records().map(Vec::from));
    }
    records
}

/// A CLOP with room for all that a test sends, and a short timeout.
pub fn large_clop() -> ClopConfig {
    ClopConfig::new(512, 64 << 10).timeout(Duration::from_millis(2))
}
