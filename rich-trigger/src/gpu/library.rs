//! Binding a C library at run time.

/// Declares a table of C functions that all return a status, and its `load`.
macro_rules! library {
    ($table:ident { $($symbol:ident($($argument:ty),*);)* }) => {
        #[allow(non_snake_case)]
        pub struct $table {
            $(pub $symbol: unsafe extern "C" fn($($argument),*) -> std::ffi::c_int,)*
        }

        impl $table {
            /// It is never unloaded, since it may run threads of its own.
            ///
            /// # Safety
            /// A library called `name` must have these signatures.
            unsafe fn load(name: &str) -> anyhow::Result<Self> {
                // SAFETY: the caller's promise.
                unsafe {
                    let library = std::mem::ManuallyDrop::new(libloading::Library::new(name)?);
                    Ok(Self { $($symbol: *library.get(stringify!($symbol))?,)* })
                }
            }
        }
    };
}

/// Calls a function of `owner.calls`, and has `owner.check` judge its status.
macro_rules! call {
    ($owner:expr, $symbol:ident($($argument:expr),*)) => {{
        let status = ($owner.calls.$symbol)($($argument),*);
        $owner.check(stringify!($symbol), status)
    }};
}

pub(super) use {call, library};
