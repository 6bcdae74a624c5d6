//! The committed headers are those that the sources generate.

use std::path::Path;
use std::{env, fs};

#[test]
fn each_header_is_current() {
    let codes = ["../ffi/src/status.rs"];
    for (folder, name, other_sources) in [
        ("../c", "clop.h", &codes[..]),
        ("../../na62/c", "clop_na62.h", &[]),
        ("../../sdk/testing-c", "clop_testing.h", &[]),
    ] {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
        let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
        let sources = ["src/lib.rs"].iter().chain(other_sources).map(|own| folder.join(own));
        let builder = cbindgen::Builder::new().with_config(config);
        let mut generated = Vec::new();
        sources
            .fold(builder, cbindgen::Builder::with_src)
            .generate()
            .unwrap()
            .write(&mut generated);

        let header = folder.join("include").join(name);
        if env::var_os("UPDATE_HEADER").is_some() {
            fs::write(&header, &generated).unwrap();
        }
        let is_current = fs::read(header).unwrap() == generated;
        assert!(is_current, "{name} is stale: run `UPDATE_HEADER=1 cargo test --test headers`");
    }
}
