//! NeXus's conventions for groups, and text that is written once.

use hdf5::types::VarLenUnicode;
use hdf5::{Group, Location, Result};

pub fn group(parent: &Group, name: &str, class: &str) -> Result<Group> {
    let group = parent.create_group(name)?;
    set(&group, "NX_class", class).map(|()| group)
}

pub fn set(object: &Location, name: &str, text: &str) -> Result<()> {
    object.new_attr::<VarLenUnicode>().create(name)?.write_scalar(&unicode(text)?)
}

pub fn field(group: &Group, name: &str, text: &str) -> Result<()> {
    group.new_dataset::<VarLenUnicode>().create(name)?.write_scalar(&unicode(text)?)
}

fn unicode(text: &str) -> Result<VarLenUnicode> {
    text.parse().map_err(|cause| format!("{cause} in {text:?}").into())
}
