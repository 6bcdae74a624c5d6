//! Cards, commands and private wires for one test. Every helper panics when it fails.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, thread};

use clop::{Buffer, ClopConfig, Device, Poll, Ring, TransmitConfig, Transmitter};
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

/// For a replay, which waits for its buffers. The default 64 MiB take longer to map than all else.
pub const RECV: &str = "nanet-emu recv --buffers 2";
pub const NANET_EMU: &str = env!("CARGO_BIN_EXE_nanet-emu");
pub const NOBODY: u32 = 65534;
pub const PORT: u16 = 58913;

/// A veth pair in a private network.
pub struct Bench {
    pub lab: Arc<Lab>,
    pub wire: Wire,
}

impl Bench {
    pub fn new(queues: u32, mtu: u32) -> Option<Self> {
        Self::several([(queues, mtu)]).map(|[bench]| bench)
    }

    /// Wires with these numbers of queues and these MTUs, in one network.
    pub fn several<const N: usize>(wires: [(u32, u32); N]) -> Option<[Self; N]> {
        let mut lab = is_root().then(Lab::new)?.unwrap();
        let wires = wires.map(|(queues, mtu)| lab.wire(queues, mtu).unwrap());
        let lab = Arc::new(lab);
        Some(wires.map(|wire| Self { lab: Arc::clone(&lab), wire }))
    }

    /// Adds `card1` and `detector1` to the network of a lone wire.
    pub fn add_wire(&mut self) {
        Arc::get_mut(&mut self.lab).unwrap().wire(1, 1500).unwrap();
    }

    pub fn target(&self) -> SocketAddr {
        (self.wire.card.ipv4, PORT).into()
    }

    /// Does `work` in the card's namespace.
    pub fn on_card<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.lab.card.run(work).unwrap()
    }

    pub fn on_detector<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.lab.detector.run(work).unwrap()
    }

    pub fn start(&self, options: &str) -> Card {
        self.on_card(|| Card::start(options))
    }

    /// A card with one xdp channel on [`PORT`].
    pub fn card(&self, options: &str) -> Card {
        self.start(&format!("--channel xdp:card0:{PORT} {options}"))
    }

    /// Runs `nanet-emu` in the card's namespace.
    pub fn run(&self, arguments: &str) -> Exit {
        self.on_card(|| Place::new().run(arguments))
    }

    /// Runs tools that must succeed on the card's side, and gives their output. `; ` parts them.
    pub fn near(&self, lines: &str) -> String {
        tools(&self.lab.card, lines)
    }

    /// The same on the detector's side.
    pub fn far(&self, lines: &str) -> String {
        tools(&self.lab.detector, lines)
    }

    /// An ordinary socket on the card's side.
    pub fn bind(&self, address: impl ToSocketAddrs + Send) -> UdpSocket {
        self.on_card(|| UdpSocket::bind(address)).unwrap()
    }

    /// One on the detector's side, for both IP versions.
    pub fn detector_socket(&self) -> UdpSocket {
        self.on_detector(|| UdpSocket::bind("[::]:0")).unwrap()
    }

    /// Sends one datagram to the [target](Self::target).
    pub fn send(&self, payload: &[u8]) {
        self.detector_socket().send_to(payload, self.target()).unwrap();
    }

    pub fn generate(&self, generator: &Generator) -> u64 {
        self.on_detector(|| generator.run(&AtomicBool::new(false))).unwrap().sent
    }

    /// Sends a capture's frames as they are.
    pub fn replay(&self, file: &Path) {
        self.far(&format!("tcpreplay -q --pps 2000 -i detector0 {}", file.display()));
    }

    pub fn has_program(&self) -> bool {
        self.near("ip link show card0").contains("prog/xdp")
    }
}

fn tools(namespace: &Namespace, lines: &str) -> String {
    lines.split("; ").map(|line| namespace.tool(line).unwrap()).collect()
}

/// A temporary folder that any user may write to. Commands that run in it have their device there,
/// and find `nanet-emu` by name.
pub struct Place(TempDir);

impl Place {
    pub fn new() -> Self {
        Self::within(&env::temp_dir())
    }

    pub fn within(parent: &Path) -> Self {
        let folder = tempfile::tempdir_in(parent).unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        Self(folder)
    }

    /// A place with one file.
    pub fn with(name: &str, content: impl AsRef<[u8]>) -> Self {
        let place = Self::new();
        place.write(name, content);
        place
    }

    /// A place with the capture `in`, which `gen` makes with these options.
    pub fn generated(options: &str) -> Self {
        let place = Self::new();
        place.run(&format!("gen --out in {options}")).succeeded();
        place
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Also makes the file's folder.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// The name and length of each file in one of its folders, in order.
    pub fn files(&self, folder: &str) -> Vec<(String, u64)> {
        let file = |entry: fs::DirEntry| {
            Some((entry.file_name().into_string().unwrap(), entry.metadata().ok()?.len()))
        };
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut files = Vec::from_iter(entries.map(Result::unwrap).filter_map(file));
        files.sort();
        files
    }

    pub fn names(&self) -> Vec<String> {
        self.files(".").into_iter().map(|(name, _)| name).collect()
    }

    /// The file `ledger`.
    pub fn ledger(&self) -> Ledger {
        serde_json::from_slice(&self.read("ledger")).unwrap()
    }

    /// A program and its arguments, which hold no spaces.
    pub fn command(&self, line: &str) -> Command {
        let [here, built] = [self.0.path(), Path::new(NANET_EMU).parent().unwrap()];
        let path = format!("{}:{}:{}", here.display(), built.display(), env::var("PATH").unwrap());
        let mut command = nanet_sys::namespace::command(line, &path);
        command.current_dir(here).env_remove("SUDO_UID").env("NANET_DEVICE", "device");
        command
    }

    pub fn emu(&self, arguments: &str) -> Command {
        self.command(&format!("{NANET_EMU} {arguments}"))
    }

    /// `nanet-emu` as a user without any privilege.
    pub fn as_nobody(&self, arguments: &str) -> Command {
        self.install();
        let mut command = self.command(&format!("nanet-emu {arguments}"));
        command.uid(NOBODY).gid(NOBODY);
        command
    }

    /// Copies `nanet-emu` here, for users who may not be able to reach the build folder.
    pub fn install(&self) {
        // Another process copies it. If this one did, a child that another test forks could inherit
        // the open file, and running the copy would fail with ETXTBSY.
        if !self.path("nanet-emu").exists() {
            self.tool(&format!("install {NANET_EMU} .")).succeeded();
        }
    }

    /// Runs a [command](Self::command) to its end.
    pub fn tool(&self, line: &str) -> Exit {
        Exit::of(&mut self.command(line))
    }

    /// Runs `nanet-emu`.
    pub fn run(&self, arguments: &str) -> Exit {
        Exit::of(&mut self.emu(arguments))
    }

    /// Runs a card with these options, whose command is a shell script.
    pub fn run_script(&self, options: &str, script: &str) -> Exit {
        Exit::of(self.emu(&format!("run {options} -- sh -c")).arg(script))
    }

    /// Runs a line of the shell, in which `emu` is short for `nanet-emu`.
    pub fn shell(&self, line: &str) -> Exit {
        let script = format!("set -o pipefail; emu() {{ {NANET_EMU} \"$@\"; }}; {line}");
        Exit::of(self.command("bash -c").arg(script))
    }

    /// Starts a card here.
    pub fn card(self, options: &str) -> Card {
        self.card_by(|place, run| place.emu(&format!("{run} {options}")))
    }

    /// The same with any command. `make` gets the start of the card's arguments.
    pub fn card_by(self, make: impl FnOnce(&Self, &str) -> Command) -> Card {
        let process = spawn(&mut make(&self, "run --device device --ledger ledger"));
        Card { process: card::await_ready(process).unwrap(), place: self }
    }
}

/// Whether a tool is installed. If not, the test is skipped.
pub fn has(tool: &str) -> bool {
    let is_there = Place::new().shell(&format!("command -v {tool}")).code == Some(0);
    if !is_there {
        skip(&format!("it needs {tool}"));
    }
    is_there
}

/// Runs a test's cases at once, for cases that mostly wait.
pub fn side_by_side<T: Send>(cases: impl IntoIterator<Item = T>, test: impl Fn(T) + Sync) {
    let test = &test;
    thread::scope(|scope| cases.into_iter().for_each(|case| _ = scope.spawn(move || test(case))));
}

/// The next datagram's payload and sender.
pub fn receive(socket: &UdpSocket) -> (Vec<u8>, SocketAddr) {
    let mut payload = vec![0; 1 << 16];
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    let (length, sender) = socket.recv_from(&mut payload).unwrap();
    (payload[..length].into(), (sender.ip().to_canonical(), sender.port()).into())
}

/// Calls `probe` until it has a value. `what` describes the awaited state, for the failure message.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    wait::value(&format!("this: {what}"), || Ok(probe())).unwrap()
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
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
    fn thaw(&self);
    /// Waits for 100 ms in which it uses no CPU time, and no thread wakes but the main one.
    fn await_idle(&self);
    /// Waits until its stderr contains `words`.
    fn await_log(&self, words: &str);
    fn wait(&mut self) -> Exit;
}

impl ProcessExt for Process {
    fn freeze(&self) {
        self.signal(Signal::STOP);
        until("it stops", || self.threads().iter().all(|own| own["State"].starts_with('T')));
    }

    fn thaw(&self) {
        self.signal(Signal::CONT);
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

    #[track_caller]
    pub fn printed(self, words: &str) -> Self {
        assert!(self.stdout.contains(words), "no `{words}` in {self:#?}");
        self
    }

    #[track_caller]
    pub fn logged(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "no `{words}` in {self:#?}");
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
    pub place: Place,
}

impl Card {
    pub fn start(options: &str) -> Self {
        Place::new().card(options)
    }

    /// A card with this configuration file.
    pub fn configured(toml: &str, options: &str) -> Self {
        Place::with("card.toml", toml).card(&format!("--config card.toml {options}"))
    }

    /// A card with one udp channel on loopback, and a socket that sends to it.
    pub fn on_loopback(options: &str) -> (Self, UdpSocket) {
        let card = Self::start(&format!("--channel udp:127.0.0.1:0 {options}"));
        let socket = card.socket_to(0);
        (card, socket)
    }

    /// The same with a shell script as its command, and in a process group of its own.
    pub fn with_script(options: &str, script: &str) -> (Self, UdpSocket) {
        let card = Place::new().card_by(|place, run| {
            let mut card =
                place.emu(&format!("{run} --channel udp:127.0.0.1:0 {options} -- sh -c"));
            card.arg(script).process_group(0);
            card
        });
        let socket = card.socket_to(0);
        (card, socket)
    }

    /// A card whose first channel replays `capture`.
    pub fn replaying(capture: &[u8], options: &str) -> Self {
        Place::with("in", capture).card(&format!("--channel pcap:in {options}"))
    }

    pub fn device(&self) -> PathBuf {
        self.place.path("device")
    }

    pub fn socket_to(&self, channel: usize) -> UdpSocket {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.connect(self.ledger().channels[channel].spec.strip_prefix("udp:").unwrap()).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket
    }

    pub fn open(&self) -> Device {
        Device::open(self.device()).unwrap()
    }

    pub fn register(&self, config: ClopConfig) -> Ring {
        self.open().register(config).unwrap()
    }

    pub fn transmitter(&self) -> Transmitter {
        self.open().transmitter(TransmitConfig::new(0).max_payload(10_000)).unwrap()
    }

    /// Starts `nanet-emu` as an application, and waits until it has registered.
    pub fn client(&self, arguments: &str) -> Process {
        self.await_client(self.place.emu(arguments))
    }

    pub fn await_client(&self, mut command: Command) -> Process {
        let process = spawn(&mut command);
        self.until("it registers", |ledger| ledger.clops.iter().any(|own| own.pid == process.id()));
        process
    }

    /// Does `work` while the card stands still.
    pub fn while_frozen<T>(&self, work: impl FnOnce() -> T) -> T {
        self.process.freeze();
        let result = work();
        self.process.thaw();
        result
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

    /// Stops it with SIGTERM.
    pub fn terminate(&mut self) -> Exit {
        self.process.signal(Signal::TERM);
        self.process.wait()
    }

    pub fn kill(&mut self) {
        self.process.signal(Signal::KILL);
        self.process.wait();
    }

    /// Stops a card that has lost nothing, and returns its final ledger.
    pub fn stop(&mut self) -> Ledger {
        self.terminate().succeeded();
        self.final_ledger()
    }

    /// [`Self::stop`], for a card that has lost data in a way that `words` name.
    #[track_caller]
    pub fn stop_after_loss(&mut self, words: &str) -> Ledger {
        self.terminate().lost(words);
        self.final_ledger()
    }

    /// The ledger of a card that has exited, which must balance.
    pub fn final_ledger(&self) -> Ledger {
        let ledger = self.place.ledger();
        assert!(ledger.balances() && ledger.records.pending == 0, "{ledger}");
        assert!(!self.device().exists());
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

/// A CLOP with room for all that a test sends, and a short timeout. It has over 16 MiB, so that a
/// backlog is written with non-temporal stores, as in a default ring.
pub fn large_clop() -> ClopConfig {
    ClopConfig::new(257, 64 << 10).timeout(Duration::from_millis(2))
}
