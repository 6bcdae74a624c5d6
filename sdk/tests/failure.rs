//! Prints why its stream has failed, as the command of a card that replays a damaged capture.

use clop::{ClopConfig, Device, Error};

fn main() -> Result<(), Error> {
    let mut ring = Device::open_default()?.register(ClopConfig::new(4, 256))?;
    let why: Option<String> = ring.failure();
    assert_eq!(why, None);
    let error = loop {
        match ring.wait() {
            Ok(buffer) => assert!(buffer.is_some()),
            Err(error) => break error,
        }
    };
    assert!(matches!(error, Error::LinkFailed(_)));
    assert_eq!(ring.failure(), Some(error.to_string()));
    println!("{error}");
    Ok(())
}
