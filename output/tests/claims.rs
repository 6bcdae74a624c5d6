//! What becomes of the file that had an output's name.
#![allow(clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use nanet_output::{Access, Claim, Error, Folder, Policy};
use tempfile::{TempDir, tempdir};

const KEEP: Policy = Policy { overwrite: false, access: None };
const OVERWRITE: Policy = Policy { overwrite: true, access: None };

fn folder_with(names: &[&str]) -> TempDir {
    let folder = tempdir().unwrap();
    names.iter().for_each(|name| fs::write(folder.path().join(name), name).unwrap());
    folder
}

fn contents(folder: &Path) -> BTreeMap<String, String> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let read = |path| fs::read_to_string(path).unwrap();
    entries.map(|entry| (entry.file_name().into_string().unwrap(), read(entry.path()))).collect()
}

#[test]
fn backups_get_the_names_that_cp_gives_them() {
    let source = folder_with(&["new"]);
    for old in [
        &[][..],
        &["run"],
        &["run", "run.~1~"],
        &["run", "run.~9~", "run.~2~"],
        &["run", "run.~x~", "run.~~", "run~", "run.~+4~", "rerun.~5~", "run.gz.~6~", "run.~1~.~7~"],
        &["run.~3~"],
    ] {
        let [by_cp, alone, listed] = [(); 3].map(|()| folder_with(old));
        let mut cp = Command::new("cp");
        cp.arg("--backup=numbered").arg(source.path().join("new")).arg(by_cp.path().join("run"));
        assert!(cp.status().unwrap().success());
        Claim::new(&alone.path().join("run"), KEEP).unwrap().write("new").unwrap();
        Folder::create(listed.path(), KEEP).unwrap().claim("run").unwrap().write("new").unwrap();
        assert_eq!(contents(alone.path()), contents(by_cp.path()));
        assert_eq!(contents(listed.path()), contents(by_cp.path()));
    }
}

#[test]
fn an_empty_file_or_one_to_overwrite_leaves_no_backup() {
    for (old, policy) in [("", KEEP), ("longer than the new", OVERWRITE)] {
        let folder = tempdir().unwrap();
        fs::write(folder.path().join("run"), old).unwrap();
        Claim::new(&folder.path().join("run"), policy).unwrap().write("new").unwrap();
        assert_eq!(contents(folder.path()), [("run".into(), "new".into())].into());
    }
}

#[test]
fn a_dropped_claim_puts_everything_back() {
    let folder = folder_with(&["run", "run.~1~"]);
    let identity = || folder.path().join("run").metadata().map(|own| (own.ino(), own.mode()));
    let before = (contents(folder.path()), identity().unwrap());
    for overwrite in [false, true] {
        for name in ["run", "other"] {
            let policy = Policy { overwrite, access: Some(Access::default()) };
            drop(Claim::new(&folder.path().join(name), policy).unwrap());
            assert_eq!((contents(folder.path()), identity().unwrap()), before);
        }
    }
}

#[test]
fn a_link_stays_and_its_target_is_kept() {
    let (here, disk) = (tempdir().unwrap(), folder_with(&["run"]));
    let link = here.path().join("link");
    symlink(disk.path().join("run"), &link).unwrap();
    Claim::new(&link, KEEP).unwrap().write("new").unwrap();
    let expected = [("run".into(), "new".into()), ("run.~1~".into(), "run".into())];
    assert!(link.is_symlink() && contents(disk.path()) == expected.into());
}

#[test]
fn a_private_file_is_followed_by_a_private_one() {
    let folder = folder_with(&["run"]);
    let path = folder.path().join("run");
    fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
    Claim::new(&path, KEEP).unwrap().write("new").unwrap();
    assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o600);
}

#[test]
fn a_file_that_is_in_use_or_cannot_be_kept_is_refused() {
    let longest = "n".repeat(255);
    let folder = folder_with(&["read", "written", &longest]);
    let claim = |name: &str| Claim::new(&folder.path().join(name), KEEP);
    let _users = (nanet_output::protect(&folder.path().join("read")), claim("written").unwrap());
    let before = contents(folder.path());
    assert!(matches!(claim("read"), Err(Error::InUse(_))));
    assert!(matches!(claim("written"), Err(Error::InUse(_))));
    assert!(matches!(claim(&longest), Err(Error::Keep(..))));
    assert_eq!(contents(folder.path()), before);
}
