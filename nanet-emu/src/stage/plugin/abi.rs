//! The structs of `include/nanet_stage.h`, which documents them.

use std::ffi::{c_char, c_int, c_void};

pub const VERSION: u32 = 2;
pub const NO_DEADLINE: u64 = u64::MAX;
pub const ENTRY: &str = "nanet_stage_entry";

pub type Entry = unsafe extern "C" fn() -> *const Table;

#[repr(C)]
pub struct Record {
    pub data: *const u8,
    pub length: usize,
    pub arrival: u64,
    pub address: [u8; 16],
    pub port: u16,
    pub channel: u16,
    pub missing_before: u32,
    pub nic_time: u64,
    pub destination_address: [u8; 16],
    pub destination_port: u16,
    pub starts_run: u8,
    pub is_stray: u8,
    pub queue_wait: u32,
}

#[repr(C)]
pub struct Output {
    pub size: usize,
    pub now: u64,
    pub card: *mut c_void,
    pub emit: unsafe extern "C" fn(&Self, *const Record, usize),
    pub discard: unsafe extern "C" fn(&Self, *const c_char, u64),
    pub count: unsafe extern "C" fn(&Self, *const c_char, u64),
}

#[repr(C)]
pub struct Report {
    pub size: usize,
    pub card: *mut c_void,
    pub held: unsafe extern "C" fn(&Self, u64),
    pub source: unsafe extern "C" fn(&Self, *const c_char, *const c_char, u64),
}

#[repr(C)]
pub struct Setup {
    pub size: usize,
    pub descriptor: *const c_char,
    pub channels: u64,
    pub error: *mut c_char,
    pub error_size: usize,
    pub folder: *const c_char,
}

/// What every version's table starts with.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Tag {
    pub size: u32,
    pub version: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Table {
    pub tag: Tag,
    pub create: Option<unsafe extern "C" fn(&Setup, &mut *mut c_void) -> c_int>,
    pub destroy: Option<unsafe extern "C" fn(*mut c_void)>,
    pub process: Option<unsafe extern "C" fn(*mut c_void, *const Record, usize, &Output)>,
    pub deadline: Option<unsafe extern "C" fn(*const c_void) -> u64>,
    pub expire: Option<unsafe extern "C" fn(*mut c_void, &Output)>,
    pub flush: Option<unsafe extern "C" fn(*mut c_void, &Output)>,
    pub report: Option<unsafe extern "C" fn(*const c_void, &Report)>,
}
