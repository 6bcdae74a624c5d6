//! An event as an SVG picture, in mm, with y upwards.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;

use crate::find::{Hit, MAX_RINGS, Ring};
use crate::map::TubeMap;

const RING_COLOURS: [&str; MAX_RINGS] =
    ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b3294", "#8c6d31"];
const MARGIN: f32 = 24.0;
const LINE_HEIGHT: f32 = 22.0;
/// Leaves the captions room beside a small map.
const LEAST_WIDTH: f32 = 480.0;

/// What all the pictures of one map share.
pub struct Backdrop {
    area: Area,
    /// A path with a dot for each tube.
    tubes: String,
}

/// In the picture's coordinates, whose y is downwards.
#[derive(Clone, Copy)]
struct Area {
    left: f32,
    top: f32,
    right: f32,
    bottom: f32,
}

pub struct Drawing<'a> {
    pub backdrop: &'a Backdrop,
    pub number: u64,
    pub hits: &'a [Hit],
    pub rings: &'a [Ring],
}

impl Area {
    const EMPTY: Self = Self { left: f32::MAX, top: f32::MAX, right: f32::MIN, bottom: f32::MIN };

    fn covering(self, x: f32, y: f32, radius: f32) -> Self {
        let reach = radius + MARGIN;
        Self {
            left: self.left.min(x - reach),
            top: self.top.min(-y - reach),
            right: self.right.max(x + reach),
            bottom: self.bottom.max(-y + reach),
        }
    }
}

impl Backdrop {
    pub fn new(map: &TubeMap) -> Self {
        let tubes = || map.positions().iter().flatten();
        let area = tubes().fold(Area::EMPTY, |area, tube| area.covering(tube.x, tube.y, 0.0));
        // The two disks' tubes may coincide.
        let dots = tubes().map(|at| format!("M{:.0} {:.0}h0", at.x, -at.y));
        Self { area, tubes: dots.sorted().dedup().collect() }
    }
}

impl Display for Drawing<'_> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let Self { backdrop: Backdrop { area, tubes }, number, hits, rings } = *self;
        let Area { left, top, right, bottom } =
            rings.iter().fold(*area, |area, ring| area.covering(ring.x, ring.y, ring.radius));
        let (width, height) = ((right - left).max(LEAST_WIDTH), bottom - top);
        let whole = height + LINE_HEIGHT * (rings.len() + 1) as f32;
        let area = format!(r#"x="{left:.0}" y="{top:.0}" width="{width:.0}" height="{whole:.0}""#);
        writeln!(
            out,
            r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="{left:.0} {top:.0} {width:.0} {whole:.0}" font-family="sans-serif" font-size="16">
<rect {area} fill="#fff"/>
<path d="{tubes}" stroke="#e8e8e8" stroke-width="14" stroke-linecap="round"/>"##
        )?;
        for hit in hits {
            let owner = rings.iter().position(|ring| ring.explains(*hit));
            let (x, y, colour) = (hit.x, -hit.y, owner.map_or("#333", |ring| RING_COLOURS[ring]));
            writeln!(
                out,
                r#"<circle class="hit" cx="{x:.1}" cy="{y:.1}" r="7" fill="{colour}"/>"#
            )?;
        }
        let caption = |line: usize| {
            let (x, y) = (left + MARGIN, top + height + LINE_HEIGHT * line as f32);
            format!(r#"x="{x:.0}" y="{y:.0}""#)
        };
        writeln!(out, "<text {}>event {number}: {} hits</text>", caption(0), hits.len())?;
        for ((line, Ring { x, y, radius }), colour) in (1..).zip(rings).zip(RING_COLOURS) {
            writeln!(
                out,
                r#"<circle class="ring" cx="{x:.1}" cy="{:.1}" r="{radius:.1}" fill="none" stroke="{colour}" stroke-width="2"/>
<text {} fill="{colour}">radius {radius:.1} mm at ({x:.1}, {y:.1})</text>"#,
                -y,
                caption(line),
            )?;
        }
        writeln!(out, "</svg>")
    }
}
