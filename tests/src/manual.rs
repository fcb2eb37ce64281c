//! Compiles the Rust samples of the README, of every page under `docs/`, and of the cloud recipes.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme: "README.md",
    buses: "docs/buses.md",
    guide: "docs/guide.md",
    recipes: "docs/recipes.md",
    cloud_credentials: "examples/cloud-credentials.md",
}
