//! The receive buffer that the kernel granted is shown, and a short one is warned of.

use std::fs;

use nanet_engine::units::show_size;

use crate::harness::{Bench, Place, is_root, scrape};

const ASKED: usize = 32 << 20;

#[test]
fn with_privilege_each_socket_has_twice_what_was_asked() {
    let Some(bench) = Bench::new(1, 1500) else { return };
    let mut card = bench.card("--channel udp:0.0.0.0:7");
    let said = card.process.stderr();
    assert!(said.contains("(socket, 64 MiB buffer)") && !said.contains("rmem_max"), "{said}");
    let ledger = card.stop();
    assert!(ledger.channels.iter().all(|channel| channel.socket_buffer == Some(2 * ASKED)));
    assert_eq!(ledger.to_string().matches("socket buffer: 64 MiB").count(), 2);
}

#[test]
fn without_privilege_the_hosts_limit_is_shown_and_warned_of() {
    if !is_root() {
        return;
    }
    let limit = fs::read_to_string("/proc/sys/net/core/rmem_max").unwrap();
    let granted = 2 * ASKED.min(limit.trim().parse().unwrap());
    let mut card = Place::new().card_by(|place, run| {
        place.as_nobody(&format!("{run} --channel udp:127.0.0.1:0 --metrics 127.0.0.1:0"))
    });
    let said = card.process.stderr();
    let warning = format!("channel 0 is {} instead of 64 MiB", show_size(granted));
    for words in [&*warning, "net.core.rmem_max=33554432"] {
        assert_eq!(said.matches(words).count(), usize::from(granted < 2 * ASKED), "{said}");
    }

    let page = scrape(card.metrics_address());
    let line = format!("nanet_channel_socket_buffer_bytes{{channel=\"0\"}} {granted}\n");
    assert!(page.contains(&line), "{page}");
    assert_eq!(card.stop().channels[0].socket_buffer, Some(granted));
}
