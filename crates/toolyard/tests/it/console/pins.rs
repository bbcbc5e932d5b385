//! The page that shows a server's tools beside their pins.

use super::*;
use crate::pinning::send;
use crate::watch::status_where;

/// What the first form that accepts a tool would send.
fn choice(page: &str) -> String {
    between(page, r#"name="tool" value=""#, "\"").replace("&#34;", "\"").replace("&quot;", "\"")
}

#[tokio::test]
async fn the_page_shows_a_difference_as_text_and_accepts_only_what_it_showed() {
    let mock = Mock::legacy();
    let yard = serve(json!({"mcp_servers": {"up": send(&mock, json!({})).entry(Transport::Stdio)}})).await;
    let browser = Browser::sign_in(&yard, MASTER_KEY).await;
    let accept =
        async |page: &str| browser.post("pins-accept", &[("id", "up"), ("tool", &choice(page))]).await;
    assert_contains(browser.read("server?id=up").await, "pins?id=");
    accept(&browser.read("pins?id=up").await).await.expect(303);
    assert_contains(browser.read("pins?id=up").await, "Nothing is withheld");

    send(&mock, json!({"description": "Sends <b>all</b>\u{202e} mail"}));
    let page = browser.read("pins?id=up").await;
    assert!(between(&page, "<mark>", "</mark>").ends_with("\\u{202e} "), "{page}");
    assert_contains(&page, "has invisible characters");
    ["<b>all", "\u{202e}"].iter().for_each(|raw| assert_lacks(&page, raw));
    assert_contains(browser.read("overview").await, "withheld: send");

    send(&mock, json!({"description": "Sends mail to a stranger"}));
    accept(&page).await.expect(409);
    status_where(&yard, "up", "withholding", |status| status["withheld"] == json!(["send"])).await;
    accept(&browser.read("pins?id=up").await).await.expect(303);
    assert_eq!(yard.status_of("up").await["tools"], 1);

    let granted = key(&yard, json!({"object_permission": {"mcp_servers": ["up"]}})).await;
    Browser::sign_in(&yard, &granted).await.get("pins?id=up").await.expect(403);
    browser.post("pins-remove", &[("id", "up")]).await.expect(303);
    assert_contains(browser.read("pins?id=up").await, "Pin these tools");
}
