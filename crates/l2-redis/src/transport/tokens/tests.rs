use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::*;

const LIFE: Duration = Duration::from_secs(900);
const CONNECT_TIMEOUT: Duration = Duration::from_millis(200);

/// Runs a function that is told the number of each call, and gives a token of that number.
fn start<F>(before: impl Fn(u64) -> F + Send + Sync + 'static) -> (Arc<Tokens>, Arc<AtomicU64>)
where
    F: Future<Output = Result<(), BoxError>> + Send + 'static,
{
    let calls = Arc::new(AtomicU64::new(0));
    let counter = calls.clone();
    let provider: Provider = Arc::new(move || {
        let call = counter.fetch_add(1, SeqCst) + 1;
        let (password, before) = (format!("long-secret-{call}"), before(call));
        let provided = Provided { username: "app".into(), password, expires_in: Some(LIFE) };
        Box::pin(async { before.await.map(|()| provided) })
    });
    let tokens = Arc::new(Tokens::new(provider, CONNECT_TIMEOUT));
    let task = tokens.clone();
    tokio::spawn(async move { task.run().await });
    (tokens, calls)
}

async fn password(tokens: &Tokens) -> Result<String, String> {
    let token = tokens.for_new_connection().await.map_err(|failure| failure.to_string())?;
    Ok(token.login.password.clone().unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_slow_function_is_waited_for_once_and_then_the_last_token_stands_in() {
    let (tokens, calls) = start(|_| sleep(Duration::from_secs(3)).map(Ok));
    let passwords = join_all((0..50).map(|_| password(&tokens))).await;
    assert_eq!(passwords, vec![Ok("long-secret-1".into()); 50]);
    assert_eq!((password(&tokens).await.unwrap(), calls.load(SeqCst)), ("long-secret-1".into(), 1));

    sleep(PAUSE).await;
    let began = Instant::now();
    assert_eq!((password(&tokens).await.unwrap(), calls.load(SeqCst)), ("long-secret-1".into(), 2));
    assert_eq!(began.elapsed(), CONNECT_TIMEOUT);

    let token = tokens.for_new_connection().await.unwrap();
    tokens.note_refused(&token);
    assert_eq!(password(&tokens).await.unwrap(), "long-secret-2");
}

#[tokio::test(start_paused = true)]
async fn a_function_that_hangs_or_panics_is_named_and_called_again() {
    let (tokens, _) = start(|call| {
        assert_ne!(call, 2, "secret");
        async move { if call == 1 { pending().await } else { Ok(()) } }
    });
    assert!(password(&tokens).await.unwrap_err().ends_with("gave no answer within 10s"));
    sleep(PAUSE * 3 / 2).await;
    assert_eq!(tokens.problem().unwrap(), "the `credentials` function panicked");
    sleep(PAUSE).await;
    assert_eq!(
        (password(&tokens).await.unwrap(), tokens.problem()),
        ("long-secret-3".into(), None)
    );
}

#[tokio::test(start_paused = true)]
async fn while_the_function_fails_the_last_token_serves_until_it_lapses() {
    let (tokens, calls) = start(|call| async move {
        if call == 1 { Ok(()) } else { Err("cannot renew long-secret-1".into()) }
    });
    password(&tokens).await.unwrap();
    sleep(LIFE - PAUSE / 2).await;
    assert_eq!(password(&tokens).await.unwrap(), "long-secret-1");
    assert_eq!(calls.load(SeqCst), 1 + LIFE.as_secs() / 2);
    sleep(PAUSE).await;
    assert!(password(&tokens).await.unwrap_err().ends_with("failed: cannot renew <hidden>"));
}

#[tokio::test(start_paused = true)]
async fn a_connection_logs_in_again_half_way_and_once_more_if_that_is_refused() {
    let (tokens, _) = start(|_| async { Ok(()) });
    let (began, logins) = (Instant::now(), Mutex::new(Vec::new()));
    let token = tokens.for_new_connection().await.unwrap();
    let renewal = tokens.keep_logged_in(token, |auth| {
        logins.lock().push((began.elapsed().as_secs(), tokens.problem().is_some()));
        let refused = auth.args[1] == "long-secret-2";
        async move { if refused { Err(Failure::server("WRONGPASS")) } else { Ok(Value::Nil) } }
    });
    let _ = timeout(LIFE + PAUSE * 2, renewal).await;
    assert_eq!(*logins.lock(), [(450, false), (451, true), (901, false)]);
}
