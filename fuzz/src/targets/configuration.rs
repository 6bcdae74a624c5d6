//! The configuration file. One that is accepted gives each channel one thread, and at most one chain.

use fastrand::Rng;
use nanet_emu::config::Config;
use nanet_emu::stage::Catalog;

use crate::input::MemoryFile;

pub fn seed(rng: &mut Rng) -> Vec<u8> {
    let keys = [
        "version = 1\npoll = 'spin'\nxdp_mode = 'native'\nframes = 4096\n",
        "cpus = '0-2,5'\nduration = '1.5s'\nrecord = 'a.pcapng'\n",
        "faults = ['drop=1%', 'delay=1ms,channel=1']\nprofile = 'nanet-10'\n",
        "stages = ['strip:bytes=4']\n",
        "[[chain]]\nchannels = [0, 1]\nstages = ['sort', 'pass']\n",
    ];
    let mut text: String = keys.into_iter().filter(|_| rng.bool()).collect();
    let link = rng.choice(["xdp:eth", "xdp:eth", "pcap:run@"]).unwrap();
    for port in 1..rng.u8(2..6) {
        let thread = rng.u8(..3) / 2;
        text += &format!("[[channel]]\nspec = '{link}{thread}:{port}'\nthread = {thread}\n");
    }
    text.into()
}

pub fn check(input: &[u8]) {
    // These can hold a host name, which would be looked up, and an escape can spell them.
    let text = String::from_utf8_lossy(input);
    if ["udp:", "metrics", "\\"].iter().any(|word| text.contains(word)) {
        return;
    }
    let planned = Config::load(&MemoryFile::new(input).path())
        .and_then(|config| Ok((config.plan(&Catalog::default(), &[0, 1])?, config)));
    let (plans, config) = match planned {
        Ok(planned) => planned,
        Err(error) => return assert!(error.to_string().contains("\nhelp: "), "{error}"),
    };
    let mut served: Vec<_> = plans.iter().flat_map(|plan| plan.channels.iter()).collect();
    served.sort_unstable();
    assert!(served.into_iter().eq(0..config.channels.len() as u16));
    for plan in &plans {
        let thread_of = |channel| config.channels[usize::from(channel)].thread;
        assert!(plan.channels.iter().filter_map(thread_of).is_sorted_by(|a, b| a == b));
        assert!(plan.chains.iter().all(|(channels, _)| channels.is_within(plan.channels)));
        for channel in plan.channels.iter() {
            assert!(plan.chains.iter().filter(|(own, _)| own.contains(channel)).count() <= 1);
        }
    }
}
