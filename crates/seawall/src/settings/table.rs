//! What is made from a table of settings. A row reads:
//!
//! ```text
//! /// The builder method's documentation.
//! Live name: StoredType = default, from TypeInAFile, set by argument: Type => conversion;
//! ```
//!
//! A `Live` setting can change in a running client, and a `Fixed` one cannot. Without a conversion
//! the argument is stored through `into`. Without `set by`, the builder's method is written by hand.
//!
//! Each table is a macro that passes its rows to another, such as one of these.

use crate::Error;

/// One source of values, which overrides some of the settings `S` and leaves the rest.
pub(super) trait Layer<S> {
    fn lay_over(&self, settings: &mut S) -> Result<(), Error>;
}

/// A value from a file, which overrides the stored `T`.
pub(super) trait FileValue<T> {
    fn store_in(&self, stored: &mut T) -> Result<(), Error>;
}

impl<F: Clone + Into<T>, T> FileValue<T> for F {
    fn store_in(&self, stored: &mut T) -> Result<(), Error> {
        *stored = self.clone().into();
        Ok(())
    }
}

/// When a setting can be given its value.
#[derive(PartialEq)]
pub(super) enum Change {
    Fixed,
    Live,
}

/// One row, for code that treats all settings alike.
pub(super) struct Row<S> {
    pub(super) name: &'static str,
    pub(super) change: Change,
    pub(super) differs: fn(&S, &S) -> bool,
    /// Copies the setting from the second to the first.
    pub(super) copy: fn(&mut S, &S),
}

/// The struct that a table has made.
pub(super) trait Table: Sized + 'static {
    const ROWS: &'static [Row<Self>];

    /// Whether a setting of this name cannot change in a running client.
    fn is_fixed(name: &str) -> bool {
        Self::fixed_rows().any(|row| row.name == name)
    }

    /// Fails, naming it, if `new` differs in such a setting.
    fn check_change_to(&self, new: &Self) -> Result<(), Error> {
        let changed = Self::fixed_rows().find(|row| (row.differs)(self, new));
        changed.map_or(Ok(()), |row| Err(Error::fixed_setting(row.name)))
    }

    /// Takes those settings from `running`.
    fn keep_fixed(&mut self, running: &Self) {
        Self::fixed_rows().for_each(|row| (row.copy)(self, running));
    }

    fn fixed_rows() -> impl Iterator<Item = &'static Row<Self>> {
        Self::ROWS.iter().filter(|row| row.change == Change::Fixed)
    }
}

/// Makes the struct that holds a table's values, with their defaults.
macro_rules! fields {
    ($(#[$attribute:meta])* { $Settings:ident $(
        $(#[$doc:meta])* $change:ident $name:ident: $stored:ty = $default:expr, from $file:ty
        $(, set by $argument:ident: $type:ty $(=> $conversion:expr)?)?;
    )* }) => {
        $(#[$attribute])*
        pub(crate) struct $Settings {
            $(pub(crate) $name: $stored,)*
        }

        impl Default for $Settings {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }

        impl super::table::Table for $Settings {
            const ROWS: &'static [super::table::Row<Self>] = &[$(super::table::Row {
                name: stringify!($name),
                change: super::table::Change::$change,
                differs: |a, b| a.$name != b.$name,
                copy: |to, from| to.$name.clone_from(&from.$name),
            }),*];
        }
    };
}

/// Makes a section of a configuration, with a key for each row of its tables and for each of its `own`
/// fields. It is a [`Layer`] for each of those tables.
macro_rules! section {
    ($Section:ident $expecting:literal [$($own:ident: $own_type:ty),*] $({ $Settings:ident $(
        $(#[$doc:meta])* $change:ident $name:ident: $stored:ty = $default:expr, from $file:ty
        $(, set by $argument:ident: $type:ty $(=> $conversion:expr)?)?;
    )* })*) => {
        #[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
        #[serde(default, deny_unknown_fields, expecting = $expecting)]
        pub(super) struct $Section {
            $($(pub(super) $name: Option<$file>,)*)*
            $(pub(super) $own: $own_type,)*
        }

        $(impl Layer<$Settings> for $Section {
            fn lay_over(&self, settings: &mut $Settings) -> Result<(), Error> {
                $(if let Some(value) = &self.$name {
                    FileValue::store_in(value, &mut settings.$name)?;
                })*
                Ok(())
            }
        })*
    };
}

/// Makes a builder's methods, which set the table's values in the builder's field at this path.
macro_rules! setters {
    ($path:tt { $Settings:ident $(
        $(#[$doc:meta])* $change:ident $name:ident: $stored:ty = $default:expr, from $file:ty
        $(, set by $argument:ident: $type:ty $(=> $conversion:expr)?)?;
    )* }) => {$(
        crate::settings::setter! {
            $path [$($doc)*] $name $($argument: $type $(=> $conversion)?)?
        }
    )*};
}

macro_rules! setter {
    ($path:tt [$($doc:meta)*] $name:ident) => {};
    ($path:tt [$($doc:meta)*] $name:ident $argument:ident: $type:ty) => {
        crate::settings::setter! { $path [$($doc)*] $name $argument: $type => $argument.into() }
    };
    ([$($field:ident).+] [$($doc:meta)*] $name:ident $argument:ident: $type:ty => $conversion:expr) => {
        $(#[$doc])*
        pub fn $name(mut self, $argument: $type) -> Self {
            self.$($field.)+$name = $conversion;
            self
        }
    };
}

pub(super) use {fields, section};
pub(crate) use {setter, setters};
