//! The card's options for a fast NIC and for lab wiring.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nanet_engine::counters::DatagramLoss;
use nanet_testbed::guest::MAC;
use nanet_testbed::guest::protocol::{Arrivals, Request};
use nanet_testbed::{pattern, wait};
use rustix::process::Signal;

use super::modes;
use super::traffic::{self, FULL, SMALLEST};
use crate::card::{self, Card};
use crate::ledger::LedgerExt;
use crate::matrix::Mode;
use crate::rig::{PORT, Rig};
use crate::sender::FLOWS;

const FOREIGN_MAC: &str = "02:00:00:00:00:99";
const IFF_PROMISC: u32 = 0x100;
/// No other mapping of the card is as large as a queue's frames, until a CLOP is registered.
const LEAST_FRAME_KIB: u64 = 16 << 10;

/// Two threads take a queue each, and one `recv` reads them both.
pub fn queues(rig: &Rig) -> Result<()> {
    const SIZE: usize = 100;
    let command = format!("nanet-emu run --channel xdp:eth0@0:{PORT} xdp:eth0@1:{PORT}");
    let card = Card::spawn(rig, &command)?;
    card.await_ready()?;
    card.step("two threads", |card| {
        let recv = rig.guest.spawn("nanet-emu recv --buffers 128 --out payloads")?;
        card.await_ledger("`recv` to register", |ledger| {
            ledger.has_reader(0) && ledger.has_reader(1)
        })?;
        let sent = [rig.sender.send_round(SIZE)?, rig.sender.send_round(SIZE)?].concat();
        let count = sent.len() as u64;
        let ledger = card.await_ledger("every datagram", |now| now.records.delivered == count)?;
        ensure!(ledger.threads.len() == 2, "the channels do not have a thread each");
        for channel in &ledger.channels {
            ensure!(channel.accepted > 0 && channel.by_kernel == 0, "a queue had no traffic");
            ensure!(channel.mode == "native-zero-copy" && channel.queues == 1, "wrong queues");
        }
        recv.stop(Signal::TERM)?.success("recv")?;

        let written = rig.guest.run(&format!("xxd -p -c {SIZE} payloads | sort"))?;
        let in_hex = |&number: &u32| -> String {
            pattern::payload(number, SIZE).iter().map(|byte| format!("{byte:02x}")).collect()
        };
        ensure!(written.lines().eq(sent.iter().map(in_hex)), "`recv` wrote other bytes");
        card.stop(0).map(drop)
    })
}

/// What arrives on a queue that no channel took is counted.
pub fn unclaimed_queue(rig: &Rig) -> Result<()> {
    let card = Card::start(rig, &format!("nanet-emu run --channel xdp:eth0@0:{PORT}"))?;
    card.step("one queue of two", |card| {
        rig.sender.send_round(FULL)?;
        let ledger = card.await_ledger("each datagram to be delivered or counted", |ledger| {
            let unclaimed = ledger.dropped(DatagramLoss::UnclaimedQueue);
            ledger.records.delivered + unclaimed == FLOWS as u64
        })?;
        let delivered = ledger.records.delivered as usize;
        ensure!((1..FLOWS).contains(&delivered), "one queue had all the traffic");
        ensure!(card.receive(delivered, wait::TIMEOUT)?.len() == delivered, "some did not arrive");
        card.stop(1).map(drop)
    })
}

/// Frames for another MAC address arrive only with `--promiscuous`, which ends with the card.
pub fn promiscuous(rig: &Rig) -> Result<()> {
    let is_promiscuous = || -> Result<bool> {
        let flags = u32::from_str_radix(rig.attribute("flags")?.trim_start_matches("0x"), 16)?;
        Ok(flags & IFF_PROMISC != 0)
    };
    let command = card::command(rig, Mode::Auto);
    Card::start(rig, &command)?.step("without the option", |card| {
        rig.send_to_mac(FOREIGN_MAC)?;
        rig.sender.send(0, FULL)?;
        rig.send_to_mac(MAC)?;
        let own = rig.sender.send(0, FULL)?;
        ensure!(card.receive(1, wait::TIMEOUT)? == [own], "the NIC does not filter by address");
        card.stop(0)
    })?;
    Card::start(rig, &format!("{command} --promiscuous"))?.step("with it", |card| {
        rig.send_to_mac(FOREIGN_MAC)?;
        traffic::probe(card)?;
        modes::reported_mode(card, Mode::Auto)?;
        ensure!(is_promiscuous()?, "the interface is not promiscuous");
        card.process.stop(Signal::KILL)?;
        wait::until("promiscuous mode to end", || Ok(!is_promiscuous()?))
    })
}

/// The variants of the XDP program that read timestamps and the clock load, and deliver.
pub fn timestamps(rig: &Rig) -> Result<()> {
    let command = format!("{} --nic-timestamps", card::command(rig, Mode::Auto));
    Card::start(rig, &command)?.step("traffic", |card| {
        let link = rig.guest.run(&format!("ip link show {}", rig.interface()))?;
        ensure!(link.contains("steer_stamped"), "another program is attached: {link}");
        traffic::deliver(card, SMALLEST, 2)?;
        traffic::deliver(card, FULL, 2)?;
        card.stop(0).map(drop)
    })?;
    for command in [card::command(rig, Mode::Auto), command] {
        Card::start(rig, &format!("{command} --queue-times"))?.step("queue times", |card| {
            let start = Instant::now();
            let sent = rig.sender.send_round(SMALLEST)?.len();
            let Arrivals { intact, queue_waits, .. } =
                rig.guest.ask(&Request::Receive(sent, wait::TIMEOUT))?;
            let possible = queue_waits.iter().filter(|&&wait| wait < start.elapsed()).count();
            ensure!([intact.len(), possible] == [sent; 2], "{intact:?} waited for {queue_waits:?}");
            card.stop(0).map(drop)
        })?;
    }
    Ok(())
}

/// A driver that leaves XDP no room for metadata delivers, and the card says what is missing.
pub fn no_queue_times(rig: &Rig) -> Result<()> {
    let command = format!("{} --queue-times", card::command(rig, Mode::Auto));
    Card::start(rig, &command)?.step("traffic", |card| {
        traffic::probe(card)?;
        card.stop(0)?;
        ensure!(card.process.progress()?.exit.output.contains("no queue times"), "no warning");
        Ok(())
    })
}

/// With `--poll busy` the card's own thread runs the driver, as the kernel's counter shows.
pub fn busy_polling(rig: &Rig) -> Result<()> {
    let set = |defer: u32, timeout_ns: u32| {
        rig.guest.run(&format!(
            "cd /sys/class/net/eth0
             echo {defer} >napi_defer_hard_irqs; echo {timeout_ns} >gro_flush_timeout"
        ))
    };
    let polled = || -> Result<u64> {
        let statistics = rig.guest.read("/proc/net/netstat")?;
        let mut lines = statistics.lines().map(str::split_whitespace);
        let mut pairs = lines.next().into_iter().flatten().zip(lines.next().into_iter().flatten());
        let pair = pairs.find(|(name, _)| *name == "BusyPollRxPackets");
        Ok(pair.context("the kernel does not count busy polling")?.1.parse()?)
    };
    // Without these, interrupts take the packets first.
    set(2, 20_000_000)?;
    let before = polled()?;
    let command = format!("{} --poll busy", card::command(rig, Mode::Auto));
    let outcome = Card::start(rig, &command)?.step("traffic", |card| {
        traffic::deliver(card, SMALLEST, 8)?;
        wait::until("a packet to be busy-polled", || {
            traffic::probe(card)?;
            Ok(polled()? > before)
        })?;
        traffic::transmit(card, FULL, 1)?;
        modes::reported_mode(card, Mode::Auto)?;
        ensure!(card.stop(0)?.threads[0].poll == "busy", "the ledger names another poll mode");
        ensure!(!card.process.progress()?.exit.output.contains("only spins"), "a false warning");
        Ok(())
    });
    set(0, 0).and(outcome)
}

/// Frames are on the NIC's node though the card runs on the other, and on huge pages if asked.
pub fn frame_memory(rig: &Rig) -> Result<()> {
    ensure!(rig.attribute("device/numa_node")? == "1", "the guest's NIC is not on node 1");
    // Both nodes have enough, so that it is the card that chooses.
    let reserve_on_each_node = |pages: u32| {
        let files = "/sys/devices/system/node/node*/hugepages/hugepages-2048kB/nr_hugepages";
        let granted =
            rig.guest.run(&format!("echo {pages} | tee {files} >/dev/null; cat {files}"))?;
        ensure!(granted.lines().all(|line| line == pages.to_string()), "the nodes have {granted}");
        Ok(())
    };
    reserve_on_each_node(40)?;
    for (option, page_kib) in [("", 4), ("--huge-pages", 2048)] {
        let command =
            format!("taskset 1 {} --frames 4096 {option}", card::command(rig, Mode::Auto));
        let card = Card::spawn(rig, &command)?;
        card.await_ready()?;
        card.step(&format!("pages of {page_kib} KiB"), |card| {
            let maps = rig.guest.read(&format!("/proc/{}/numa_maps", card.process.id))?;
            let field = |line: &str, key: &str| -> u64 {
                line.split(' ').find_map(|word| word.strip_prefix(key)?.parse().ok()).unwrap_or(0)
            };
            // The pages on each node, and their size.
            let mapping = |line| ["N0=", "N1=", "kernelpagesize_kB="].map(|key| field(line, key));
            let is_large = |&[on_0, on_1, kib]: &[u64; 3]| (on_0 + on_1) * kib >= LEAST_FRAME_KIB;
            let large: Vec<_> = maps.lines().map(mapping).filter(is_large).collect();
            let is_right = large.iter().all(|&[on_0, _, kib]| on_0 == 0 && kib == page_kib);
            ensure!(!large.is_empty() && is_right, "the frames are not right:\n{maps}");
            card.register()?;
            traffic::probe(card)?;
            modes::reported_mode(card, Mode::Auto)?;
            card.stop(0)
        })?;
    }
    reserve_on_each_node(0)
}
