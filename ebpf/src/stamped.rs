//! Loads the variant of the program that reads the NIC's receive timestamp.
//!
//! It calls a function of the driver, so the kernel wants it tied to one interface, and the call
//! named by its number in the kernel's BTF. aya does neither.

use std::collections::HashSet;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use aya::Ebpf;
use aya::maps::Map;
use aya_obj::Object;
use aya_obj::btf::{Btf, BtfKind};
use aya_obj::generated::{
    BPF_CALL, BPF_F_XDP_DEV_BOUND_ONLY, BPF_F_XDP_HAS_FRAGS, BPF_JMP, BPF_PSEUDO_KFUNC_CALL,
};

use crate::error::root_cause;
use crate::sys;

/// The helper number under which `steer.c` calls the function.
const PLACEHOLDER: i32 = 0x7fff;

/// Loads the variant `name` from the ELF `object`, sharing the maps that `loaded` made from that object.
pub(crate) fn load(
    object: &[u8],
    name: &str,
    loaded: &Ebpf,
    interface_index: u32,
    has_frags: bool,
) -> io::Result<OwnedFd> {
    let kernel = Btf::from_sys_fs().map_err(root_cause)?;
    let function = kernel.id_by_type_name_kind("bpf_xdp_metadata_rx_timestamp", BtfKind::Func);
    let function = function.map_err(root_cause)?;

    let mut object = Object::parse(object).map_err(root_cause)?;
    let definitions = std::mem::take(&mut object.maps);
    let maps = definitions.iter().filter_map(|(name, definition)| match loaded.map(name)? {
        Map::Array(map)
        | Map::HashMap(map)
        | Map::LruHashMap(map)
        | Map::PerCpuArray(map)
        | Map::XskMap(map) => Some((&**name, map.fd().as_fd().as_raw_fd(), definition)),
        _ => None,
    });
    object.relocate_maps(maps, &HashSet::new()).map_err(root_cause)?;

    let key = object.programs.get(name).ok_or(io::ErrorKind::NotFound)?.function_key();
    let instructions =
        &mut object.functions.get_mut(&key).ok_or(io::ErrorKind::NotFound)?.instructions;
    for instruction in instructions.iter_mut() {
        if u32::from(instruction.code) == BPF_JMP | BPF_CALL && instruction.imm == PLACEHOLDER {
            instruction.set_src_reg(BPF_PSEUDO_KFUNC_CALL as u8);
            instruction.imm = function as i32;
        }
    }
    let flags = BPF_F_XDP_DEV_BOUND_ONLY | if has_frags { BPF_F_XDP_HAS_FRAGS } else { 0 };
    sys::load_for_interface(instructions, &object.license, interface_index, flags)
}
