//! Gives the shared library its soname.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // The number changes only if a program built against an earlier clop.h would break.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libclop.so.1");
}
