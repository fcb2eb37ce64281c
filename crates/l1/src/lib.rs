//! The in-process level of seawall.
