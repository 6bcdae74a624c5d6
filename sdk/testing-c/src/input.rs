//! Giving datagrams to a card.

use std::ffi::c_void;
use std::net::SocketAddr;

use clop_ffi::{Failure, Result, SizeTagged, Text};
use clop_testing::Datagram;

/// A datagram for the card. Only `struct_size` is needed.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct clop_datagram<'a> {
    struct_size: usize,
    pub(crate) payload: *const c_void,
    pub(crate) length: usize,
    /// The clock first runs on by this much.
    after_ns: u64,
    channel: usize,
    /// Such as "10.0.0.7:5000" or "[fd00::7]:5000". Default: "192.0.2.1:5000".
    sender: Text<'a>,
    /// Default: "192.0.2.2:58913", the card's own.
    destination: Text<'a>,
    /// The NIC's receive timestamp. Default: none.
    nic_time: u64,
}

impl SizeTagged for clop_datagram<'_> {}

impl clop_datagram<'_> {
    /// `payload` is what that field points at.
    pub(crate) fn translate(&self, payload: &[u8]) -> Result<Datagram> {
        let channel = u16::try_from(self.channel)
            .map_err(|_| Failure::argument("`channel` is beyond any card's: count from 0"))?;
        Ok(Datagram::new(payload)
            .at(self.after_ns)
            .channel(channel)
            .sender(address(self.sender, Datagram::SENDER)?)
            .destination(address(self.destination, Datagram::CARD)?)
            .nic_time(self.nic_time))
    }
}

fn address(text: Text, default: SocketAddr) -> Result<SocketAddr> {
    let Some(text) = text.string() else { return Ok(default) };
    text.parse().map_err(|_| {
        Failure::argument(format!("`{text}` is no address: write 10.0.0.7:5000 or [fd00::7]:5000"))
    })
}
