//! The kernel, this process's privilege and limits, and the CPUs.

use std::{env, fs};

use clop_abi::syscall;
use nanet_engine::units::{self, show_size};
use nanet_sys::{cpu, privilege};
use rustix::thread::CapabilitySet;

use super::kernel::Kernel;
use super::{Finding, fail, ok, warn};
use crate::error::Result;
use crate::link::udp::RECEIVE_BUFFER;
use crate::link::xdp::memory;
use crate::link::xdp::mode::{Mode, shell_word};
use crate::link::xdp::nic::Nic;

/// A socket buffer below this is worth a warning.
const SMALL_BUFFER: usize = 2 << 20;

const NEWER_KERNEL: &str =
    "sudo apt-get update && sudo apt-get full-upgrade  # or a newer release; then reboot";
const CAPABILITIES: [(CapabilitySet, &str); 4] = [
    (CapabilitySet::NET_ADMIN, "cap_net_admin"),
    (CapabilitySet::NET_RAW, "cap_net_raw"),
    (CapabilitySet::BPF, "cap_bpf"),
    (CapabilitySet::PERFMON, "cap_perfmon"),
];

pub struct Facts {
    release: String,
    pub kernel: Kernel,
    missing_capabilities: Vec<&'static str>,
    has_privilege_from_file: bool,
    program: String,
    memlock: Option<usize>,
    /// The limit on a socket's buffer, if it holds for this process.
    rmem_max: Option<usize>,
    /// Where the first poll thread runs by default.
    last_cpu: usize,
    isolated: Vec<usize>,
}

impl Facts {
    pub fn read() -> Result<Self> {
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        let text = |path| fs::read_to_string(path).unwrap_or_default();
        let missing = CAPABILITIES.iter().filter(|(capability, _)| !privilege::has(*capability));
        let rmem_max = text("/proc/sys/net/core/rmem_max").trim().parse().ok();
        Ok(Self {
            release,
            kernel: Kernel::probe(),
            missing_capabilities: missing.map(|(_, name)| *name).collect(),
            has_privilege_from_file: syscall::has_privilege_from_file(),
            program: env::current_exe()
                .map_or("nanet-emu".into(), |path| path.display().to_string()),
            memlock: memory::memlock_limit(),
            rmem_max: rmem_max.filter(|_| !privilege::has(CapabilitySet::NET_ADMIN)),
            last_cpu: cpu::allowed()?.last().copied().unwrap_or(0),
            isolated: units::cpu_list(text("/sys/devices/system/cpu/isolated").trim())
                .unwrap_or_default(),
        })
    }

    /// `packet_memory` is what the interface needs locked, if one was named.
    pub fn findings(&self, packet_memory: Option<usize>) -> Vec<Finding> {
        let one_queue = memory::by_default(&Nic::default(), Mode::Copy, 1).bytes();
        vec![
            self.kernel().on("kernel"),
            self.capabilities().on("capabilities"),
            self.memlock(packet_memory.unwrap_or(one_queue)).on("memlock"),
            self.sockets().on("sockets"),
            self.isolation().on("isolation"),
        ]
    }

    fn kernel(&self) -> Finding {
        let name = format!("Linux {}", self.release);
        match &self.kernel {
            Kernel::Unknown => ok(format!("{name}; with sudo, doctor tries its XDP")),
            Kernel::Lacks(what) => fail(format!("{name} lacks {what}"), NEWER_KERNEL),
            Kernel::Works { multi_buffer: false } => warn(
                format!("{name} has AF_XDP, but not for jumbo frames, which came with 6.6"),
                NEWER_KERNEL,
            ),
            Kernel::Works { .. } => ok(format!("{name} has AF_XDP, for jumbo frames too")),
        }
    }

    fn capabilities(&self) -> Finding {
        let program = shell_word(&self.program);
        if self.has_privilege_from_file {
            return warn(
                "this program's file grants privilege to all who can run it, so plug-ins are refused",
                format!(
                    "sudo chmod ug-s {program} && sudo setcap -r {program}  # then use sudo, or the systemd unit"
                ),
            );
        }
        if self.missing_capabilities.is_empty() {
            return ok("enough for an xdp channel");
        }
        let missing = self.missing_capabilities.join(", ");
        fail(
            format!("an xdp channel needs sudo, or {missing}; udp and pcap channels need neither"),
            format!(
                "sudo {program} doctor  # and start the card with sudo too, or as the systemd unit"
            ),
        )
    }

    fn memlock(&self, needed: usize) -> Finding {
        let size = show_size(needed);
        match self.memlock {
            Some(limit) if limit < needed => warn(
                format!("the limit is {}, and packet memory wants {size}", show_size(limit)),
                format!("sudo prlimit --pid $$ --memlock={needed}"),
            ),
            _ => ok(format!("{size} of packet memory can be locked")),
        }
    }

    fn sockets(&self) -> Finding {
        // The kernel grants twice what is asked.
        match self.rmem_max {
            Some(limit) if limit < SMALL_BUFFER / 2 => warn(
                format!(
                    "net.core.rmem_max is {}, so a burst can overrun a udp channel",
                    show_size(limit)
                ),
                format!("sudo sysctl net.core.rmem_max={RECEIVE_BUFFER}"),
            ),
            _ => ok("a udp channel can have a large buffer"),
        }
    }

    fn isolation(&self) -> Finding {
        let cpu = self.last_cpu;
        match self.isolated.last() {
            Some(isolated) => ok(format!("CPU {isolated} is isolated: give it to --cpus")),
            None if cpu == 0 => ok("there is no CPU to spare: keep --poll adaptive"),
            None => warn(
                "no CPU is isolated, so other work can pause a poll thread",
                format!(
                    "echo 'GRUB_CMDLINE_LINUX=\"$GRUB_CMDLINE_LINUX isolcpus={cpu} nohz_full={cpu}\"' | \
                     sudo tee /etc/default/grub.d/nanet.cfg && sudo update-grub  # then reboot"
                ),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Verdict::{self, Fail, Warn};
    use super::*;

    #[test]
    fn each_flaw_of_a_host_is_one_finding_with_its_command() {
        type Flaw = (fn(&mut Facts), Verdict, &'static str);
        let flaws: [Flaw; 7] = [
            (|host| host.kernel = Kernel::Lacks("AF_XDP".into()), Fail, "full-upgrade"),
            (|host| host.kernel = Kernel::Works { multi_buffer: false }, Warn, "full-upgrade"),
            (|host| host.missing_capabilities = vec!["cap_bpf"], Fail, "sudo '/my tools/emu'"),
            (|host| host.has_privilege_from_file = true, Warn, "setcap -r '/my tools/emu'"),
            (|host| host.memlock = Some(8 << 20), Warn, "--memlock=33554432"),
            (|host| host.rmem_max = Some(212_992), Warn, "rmem_max=33554432"),
            (|host| host.isolated.clear(), Warn, "isolcpus=7"),
        ];
        for (spoil, verdict, command) in flaws {
            let mut host = Facts {
                // As Enterprise Linux 9 is.
                release: "5.14.0".into(),
                kernel: Kernel::Works { multi_buffer: true },
                missing_capabilities: vec![],
                has_privilege_from_file: false,
                program: "/my tools/emu".into(),
                memlock: Some(32 << 20),
                rmem_max: None,
                last_cpu: 7,
                isolated: vec![7],
            };
            spoil(&mut host);
            let mut findings = host.findings(None);
            findings.retain(|finding| finding.verdict != Verdict::Ok);
            let [finding] = &findings[..] else { panic!("{findings:?}") };
            assert!(
                finding.verdict == verdict && finding.to_string().contains(command),
                "{finding}"
            );
        }
    }
}
