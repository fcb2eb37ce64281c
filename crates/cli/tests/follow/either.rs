//! What holds for every database.

/// Makes a test for each database of these generic functions.
macro_rules! on_both {
    ($($case:ident),* $(,)?) => {
        on_both!(@ postgres, Postgres, $($case),*);
        on_both!(@ mysql, MySql, $($case),*);
    };
    (@ $module:ident, $database:ident, $($case:ident),*) => {
        mod $module {$(
            #[tokio::test]
            async fn $case() {
                super::$case::<seawall_tests::$database>().await;
            }
        )*}
    };
}

mod failures;
mod rules;
