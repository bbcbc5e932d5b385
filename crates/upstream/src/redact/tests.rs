use super::*;

#[test]
fn patterns_match_on_word_boundaries() {
    for (text, expected) in [
        ("Bearer abc token=xyz", "# #"),
        ("authorization: bearer a.b-c/d==, next", "authorization: #, next"),
        ("(ghp_abc123) SK-live-1 github_pat_1_a", "(#) # #"),
        ("/x?access_token=abc&page=2&apiKey=d;", "/x?#&page=2&#;"),
        ("--api-key=abc DB_PASSWORD='two words' end", "# # end"),
        ("postgres://app:p@ss@db:5432/x", "postgres://#@db:5432/x"),
        (r#"{"client_secret": "a\"b","key":"name"}"#, r##"{"client_secret": "#","key":"name"}"##),
        ("jwt eyJhbGci.eyJzdWIi.c2ln ok", "jwt # ok"),
        ("é token=ü é", "é # é"),
    ] {
        assert_eq!(Redactor::default().clean(text), expected.replace('#', MASK));
    }
    for plain in [
        "task-list risk-free disk-usage",
        "monkey=1 max_tokens=5 token= key",
        "a Bearer token is needed: Bearer realm=\"x\"",
        "https://host/users/@me",
    ] {
        assert!(matches!(Redactor::default().clean(plain), Cow::Borrowed(_)), "{plain}");
    }
}

#[track_caller]
fn check(transport: Transport, hidden: &[&str], shown: &[&str]) {
    let redactor = Redactor::new(&ServerConfig::new(transport));
    for text in hidden {
        assert_eq!(redactor.clean(&format!("saw<{text}>")), "saw<[REDACTED]>", "{text}");
        assert!(!format!("{redactor:?}").contains(text));
    }
    for text in shown {
        assert_eq!(redactor.clean(text), *text);
    }
}

#[test]
fn the_secrets_of_an_http_server_are_known() {
    let mut http =
        HttpConfig::new("https://ann:open%20sesame@host/s/0123456789abcdefghij/mcp?t=in%2Fquery&v=short");
    http.headers =
        [("X-Auth", "Token header-value"), ("Accept", "application/json"), ("Cookie", "a=1; s=cookie-value")]
            .map(|(name, value)| (name.into(), value.into()))
            .into();
    let hidden = [
        "Token header-value",
        "header-value",
        "cookie-value",
        "open sesame",
        "open%20sesame",
        "YW5uOm9wZW4gc2VzYW1l",
        "in/query",
        "in%2Fquery",
        "0123456789abcdefghij",
    ];
    check(Transport::Http(http), &hidden, &["application/json", "short", "https://host/mcp"]);
}

#[test]
fn the_secrets_of_a_process_are_known_in_every_spelling() {
    let args =
        ["some-package", "--token", "after-flag", "--password=attached", "Authorization: Key in-header"];
    let mut stdio = StdioConfig::new("run", args);
    stdio.env = [
        ("A", "a\"b/c\\dé-f"),
        ("PEM", "first-line\nsecond-line"),
        ("PATH", "/usr/local/bin"),
        ("B", "seven77"),
    ]
    .map(|(name, value)| (name.into(), value.into()))
    .into();
    let hidden = [
        "a\"b/c\\dé-f",
        r#"a\"b/c\\dé-f"#,
        r#"a\"b\/c\\dé-f"#,
        r#"a\"b/c\\d\u00e9-f"#,
        r#"a\\\"b/c\\\\dé-f"#,
        "a%22b%2Fc%5Cd%C3%A9-f",
        "second-line",
        r"first-line\nsecond-line",
        "after-flag",
        "attached",
        "in-header",
    ];
    check(Transport::Stdio(stdio), &hidden, &["some-package", "/usr/local/bin", "seven77"]);
}

#[test]
fn overlapping_secrets_leave_nothing() {
    let redactor = Redactor::default().with(&["abcdefgh".into(), "efghijkl".into(), "with space".into()]);
    assert_eq!(redactor.clean("<abcdefghijkl> key=with space"), "<[REDACTED]> [REDACTED]");
}

#[test]
fn a_known_secret_never_survives_among_random_text() {
    let pieces = [
        "Bearer",
        " ",
        "token",
        "=",
        "\"",
        "'",
        ":",
        "://",
        "@",
        "\\",
        "é",
        "\n",
        "sk-",
        "eyJ",
        ".",
        "x",
        "the-secret",
    ];
    let redactor = Redactor::default().with(&["the-secret".into()]);
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..20_000 {
        let text: String = (0..random.usize(..12)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        assert!(!redactor.clean(&text).contains("the-secret"), "{text}");
    }
}
