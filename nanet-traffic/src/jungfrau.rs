//! A simulated Jungfrau of two modules, for `recipes/jungfrau.toml`.
//!
//! It sees a diffraction pattern: the rings of a powder, the spots of a crystal that change with
//! each frame, and the shadow of a beam stop, over a pedestal with noise.

use std::f32::consts::TAU;
use std::rc::Rc;

use super::pattern::mix;
use super::saved::Planned;

const SIDE: usize = 1024;
const MODULES: usize = 2;
const LINES: usize = 4;
/// Of one module, in a frame.
const PACKETS: usize = SIDE / MODULES / LINES;
const PEDESTAL: f32 = 1000.0;
/// Each ring's radius in pixels, and its height.
const RINGS: [(f32, f32); 5] =
    [(130.0, 160.0), (215.0, 110.0), (255.0, 70.0), (370.0, 55.0), (460.0, 40.0)];
const SPOTS: u64 = 120;

/// The datagrams of frames 1, 2 and so on, evenly spaced at `rate` frames a second.
pub fn frames(rate: u64) -> impl Iterator<Item = impl Iterator<Item = Planned>> {
    let powder: Rc<[f32]> = (0..SIDE * SIDE).map(|at| powder(at % SIDE, at / SIDE)).collect();
    (1..).map(move |frame: u64| {
        let (powder, spots) = (Rc::clone(&powder), spots(frame));
        let time = move |n: usize| {
            let all = (MODULES * PACKETS) as u128;
            let sent = u128::from(frame - 1) * all + n as u128;
            (sent * 1_000_000_000 / all / u128::from(rate)) as u64
        };
        (0..MODULES * PACKETS).map(move |n| {
            let (module, packet) = (n % MODULES, n / MODULES);
            let mut payload = header(frame, time(0), module as u16, packet as u32);
            let top = (module * PACKETS + packet) * LINES;
            for y in top..top + LINES {
                expose(&mut payload, &powder[y * SIDE..][..SIDE], &spots, y, frame);
            }
            (time(n), module as u16, payload)
        })
    })
}

/// slsDetector's header of version 2.
fn header(frame: u64, nanoseconds: u64, row: u16, packet: u32) -> Vec<u8> {
    let mut header = vec![0; 48];
    header[..8].copy_from_slice(&frame.to_le_bytes());
    header[12..16].copy_from_slice(&packet.to_le_bytes());
    header[24..32].copy_from_slice(&(nanoseconds / 100).to_le_bytes());
    header[34..36].copy_from_slice(&row.to_le_bytes());
    // The detector's type, and the header's version.
    header[46..].copy_from_slice(&[3, 2]);
    header
}

fn powder(x: usize, y: usize) -> f32 {
    let [x, y] = [x, y].map(|at| at as f32 - SIDE as f32 / 2.0);
    let radius = x.hypot(y);
    let is_shadow = radius < 36.0 || (x > 0.0 && y.abs() < 7.0);
    let ring = |&(at, height): &(f32, f32)| height / (1.0 + (radius - at).powi(2) / 16.0);
    if is_shadow { 0.0 } else { 12_000.0 / (radius + 100.0) + RINGS.iter().map(ring).sum::<f32>() }
}

/// The column and line of each.
fn spots(frame: u64) -> Vec<(usize, usize)> {
    let spot = |n| {
        let [angle, radius] =
            [0, 1].map(|k| mix(mix(frame) ^ (2 * n + k)) as u16 as f32 / 65_536.0);
        let (radius, (sin, cos)) = (60.0 + 440.0 * radius, (TAU * angle).sin_cos());
        let [x, y] = [cos, sin].map(|share| (SIDE as f32 / 2.0 + radius * share) as usize);
        (x, y)
    };
    (0..SPOTS).map(spot).collect()
}

/// Appends the pixels of line `y`.
fn expose(payload: &mut Vec<u8>, powder: &[f32], spots: &[(usize, usize)], y: usize, frame: u64) {
    let mut signal = powder.to_vec();
    for &(column, line) in spots.iter().filter(|(_, line)| line.abs_diff(y) <= 4) {
        for (x, pixel) in signal.iter_mut().enumerate().skip(column - 4).take(9) {
            let distance = (x.abs_diff(column).pow(2) + y.abs_diff(line).pow(2)) as f32;
            *pixel += 12.0 * *pixel * (-distance / 4.0).exp();
        }
    }
    for (x, signal) in signal.into_iter().enumerate() {
        // The bits that are set are spread about 32 as a Gaussian is, with a deviation of 4.
        let noise = mix(frame << 20 | (y * SIDE + x) as u64).count_ones() as f32 / 4.0 - 8.0;
        let pixel = PEDESTAL + signal + noise * (signal + 36.0).sqrt();
        payload.extend((pixel as u16).to_le_bytes());
    }
}
