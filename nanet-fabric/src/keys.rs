//! Arguments of the form `NAME:KEY=N,KEY=N`.

use anyhow::Result;
use nanet_engine::stage::Options;

pub fn name(argument: &str) -> &str {
    argument.split_once(':').map_or(argument, |(name, _)| name)
}

/// The value of each of `keys`. Any other key is refused.
pub fn read<const N: usize>(argument: &str, keys: [&str; N]) -> Result<[Option<usize>; N]> {
    let pairs = argument.split_once(':').map_or("", |(_, pairs)| pairs);
    Ok(Options::read_all(pairs, |options| {
        let mut values = [None; N];
        for (value, key) in values.iter_mut().zip(keys) {
            *value = options.get::<u32>(key)?.map(|number| number as usize);
        }
        Ok(values)
    })
    .map_err(|error| error.within(name(argument)))?)
}
