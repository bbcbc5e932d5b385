//! One suite for both databases. The PostgreSQL half needs `TOOLYARD_TEST_POSTGRES_URL`.

/// Runs each named `async fn(Site)` of the module on SQLite and on PostgreSQL.
macro_rules! on_both {
    ($($name:ident),* $(,)?) => {
        mod sqlite {$(
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $name() {
                super::$name($crate::site::Site::sqlite()).await
            }
        )*}
        mod postgres {$(
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs PostgreSQL: cargo xtask test-full"]
            async fn $name() {
                super::$name($crate::site::Site::postgres().await).await
            }
        )*}
    };
}

mod crashes;
mod documents;
mod feed;
mod journal;
mod leases;
mod litellm;
mod opening;
mod outages;
mod queries;
mod site;
mod tls;
mod usage;
