//! What a path stands for, and whether two paths are one file.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const STDIN: &str = "/dev/stdin";
const STDOUT: &str = "/dev/stdout";

/// Whether `path` is `-`, which stands for stdin or stdout.
pub fn is_dash(path: &Path) -> bool {
    path == Path::new("-")
}

/// Keeps every [`Claim`](crate::Claim) from an input, for as long as the result lives. A file that
/// is still being written has its writer's lock, and needs no other.
pub fn protect(input: &Path) -> Option<File> {
    let file = File::open(Some(dash_as(input, STDIN)).filter(|path| path.is_file())?).ok()?;
    file.try_lock_shared().ok().map(|()| file)
}

/// Whether writing `output` would change the file that `input` reads.
pub fn overwrites(output: &Path, input: &Path) -> bool {
    is_same_file(dash_as(output, STDOUT).metadata(), dash_as(input, STDIN).metadata())
}

/// Stdout or stderr, if `path` names it. Either may be a log that the shell has opened to append to.
pub fn standard_stream(path: &Path) -> Option<io::Result<File>> {
    let (stdout, stderr) = (io::stdout(), io::stderr());
    let streams = [(stdout.as_fd(), STDOUT), (stderr.as_fd(), "/dev/stderr")];
    let is_named =
        |name| is_dash(path) || is_same_file(path.metadata(), Path::new(name).metadata());
    let (stream, _) = streams.into_iter().find(|&(_, name)| is_named(name))?;
    Some(stream.try_clone_to_owned().map(File::from))
}

/// Whether both are of one regular file.
pub fn is_same_file(one: io::Result<Metadata>, other: io::Result<Metadata>) -> bool {
    let identity = |found: io::Result<Metadata>| {
        found.ok().filter(Metadata::is_file).map(|found| (found.dev(), found.ino()))
    };
    identity(one).is_some_and(|own| Some(own) == identity(other))
}

fn dash_as<'a>(path: &'a Path, stream: &'a str) -> &'a Path {
    if is_dash(path) { stream.as_ref() } else { path }
}
