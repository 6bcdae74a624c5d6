//! The generated map of tubes: two like disks, overlaid, each split between two boards.

use std::sync::LazyLock;

use crate::{BOARDS, CHANNELS_PER_BOARD};

pub(super) const TUBES_PER_BOARD: u16 = 488;
const PITCH: f32 = 18.0;
const ROW_PITCH: f32 = PITCH * 0.866_025_4;
/// Rows and columns run from minus this to this, which covers a disk.
const REACH: i32 = 20;
const SIDE: usize = 2 * REACH as usize + 1;

/// Column and row. Odd rows are shifted right by half a pitch.
type Cell = (i32, i32);

struct Disk {
    /// The left board's tubes, then the right one's.
    cells: Vec<Cell>,
    ids: [[Option<u16>; SIDE]; SIDE],
}

static DISK: LazyLock<Disk> = LazyLock::new(|| {
    let rows = |column| (-REACH..=REACH).map(move |row| (column, row));
    let mut cells: Vec<Cell> = (-REACH..=REACH).flat_map(rows).collect();
    // In whole numbers, so that every machine breaks ties alike.
    cells.sort_by_key(|&cell| half_pitches(cell).pow(2) + 3 * cell.1.pow(2));
    cells.truncate(2 * usize::from(TUBES_PER_BOARD));
    cells.sort_by_key(|&cell| (half_pitches(cell), cell.1));
    let mut ids = [[None; SIDE]; SIDE];
    for (index, &(column, row)) in (0..).zip(&cells) {
        let id = index / TUBES_PER_BOARD * CHANNELS_PER_BOARD + index % TUBES_PER_BOARD;
        ids[(row + REACH) as usize][(column + REACH) as usize] = Some(id);
    }
    Disk { cells, ids }
});

fn half_pitches((column, row): Cell) -> i32 {
    2 * column + (row & 1)
}

fn centre(cell: Cell) -> [f32; 2] {
    [half_pitches(cell) as f32 * PITCH / 2.0, cell.1 as f32 * ROW_PITCH]
}

/// Where a hit id's tube is: x and y in mm, with both disks overlaid. Not the real detector's map.
pub fn tube_position(id: u16) -> Option<[f32; 2]> {
    let (board, channel) = (id / CHANNELS_PER_BOARD, id % CHANNELS_PER_BOARD);
    (usize::from(board) < BOARDS && channel < TUBES_PER_BOARD)
        .then(|| centre(DISK.cells[usize::from(board % 2 * TUBES_PER_BOARD + channel)]))
}

/// The tube that collects the light falling on a point of disk 0 or 1.
pub(super) fn tube_at(disk: u16, x: f32, y: f32) -> Option<u16> {
    let in_row = |row: i32| {
        let cell = ((x / PITCH - (row & 1) as f32 / 2.0).round() as i32, row);
        let [centre_x, centre_y] = centre(cell);
        ((x - centre_x).powi(2) + (y - centre_y).powi(2), cell)
    };
    let row = (y / ROW_PITCH).floor() as i32;
    let (below, above) = (in_row(row), in_row(row + 1));
    let (column, row) = if below.0 <= above.0 { below.1 } else { above.1 };
    let index = |place: i32| usize::try_from(place + REACH).ok();
    let id = (*DISK.ids.get(index(row)?)?.get(index(column)?)?)?;
    Some(id + disk * 2 * CHANNELS_PER_BOARD)
}
