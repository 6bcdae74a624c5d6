//! Maps as people save them.

use rich_trigger::find::Hit;
use rich_trigger::map::TubeMap;

fn tubes(bytes: &[u8]) -> Vec<(usize, Hit)> {
    let map = TubeMap::parse(bytes).unwrap_or_else(|e| panic!("{e:#}: {}", bytes.escape_ascii()));
    map.positions().iter().enumerate().filter_map(|(id, hit)| Some((id, (*hit)?))).collect()
}

#[test]
fn every_spelling_gives_the_same_map() {
    let expected = [(0, Hit { x: -1.5, y: 20.0 }), (1024, Hit { x: 100.125, y: -3.0 })];
    let plain = "channel,x_mm,y_mm\n0,-1.5,20\n1024,100.125,-3\n";
    for text in [
        plain,
        plain.trim_end(),
        &plain.replace('\n', "\r\n"),
        &plain.replace('\n', "\r"),
        &plain.replace(',', "\t"),
        &plain.replace(',', " ; "),
        &plain.replace('-', "\u{2212}"),
        &plain.replace("1024", "\"1,024\""),
        &plain.replace("1024", "1024.000"),
        &plain.to_uppercase(),
        &plain.replace("x_mm,y_mm", "X (mm),y [mm]").repeat(2),
        &format!("\u{feff}{plain}"),
        &format!("# {plain}# the end\n"),
        &format!("RICH \"channel map; x_mm, y_mm\n\n,,\n{plain}\n,,\n \n"),
        &format!("# channel, x_mm, y_mm\nsaved in 2026\n{}", plain.replace(',', "\t")),
        &format!("{plain}{plain}"),
        &format!("{plain}500,,\n"),
        "sep=;\nChannel;X_mm;Y_mm\n0;-1,5;20\n1.024;100,125;-3\n",
        "channel,x_mm,y_mm\n0,\"-1,5\",20\n1 024,\"100,125\",-3\n",
        "\"channel\", \"x_mm\", \"y_mm\",\n\"0\", \"-1.5\", \"2e1\",\n1024, +100.125, -3,\n",
        ",note,y_mm,channel,x_mm\n,\"a, b;\nc\",-3,1024,100.125\n,5\" tube,20,0,-1.5\n",
    ] {
        assert_eq!(tubes(text.as_bytes()), expected, "{text:?}");
    }
    let utf16: Vec<_> =
        format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(tubes(&utf16), expected);
    assert_eq!(tubes(&[b"g\xe9om\xe9trie\n", plain.as_bytes()].concat()), expected);
}

#[test]
fn a_doubtful_map_is_refused_with_its_cause_and_a_remedy() {
    let row = |rows: &str| format!("title\r\n\r\nchannel,x_mm,y_mm\r\n0,1.5,2\r\n\r\n{rows}");
    for (text, cause) in [
        (String::new(), "it has no header"),
        ("0,1,2\n".into(), "it has no header"),
        ("\nchannel;x_cm;y_mm\n".into(), "the header on line 2 lacks x_mm"),
        ("channel,x_mm,y_mm,X_mm\n".into(), "names the column x_mm twice"),
        ("channel,x_mm,y_mm\n\n".into(), "no row below the header"),
        (row("1,2"), "line 6: y_mm is \"\""),
        (row("1"), "line 6: x_mm is \"\""),
        (row("1,2 mm,3"), "line 6: x_mm is \"2 mm\""),
        (row("1,NaN,3"), "line 6: x_mm is \"NaN\""),
        (row(",2,3"), "line 6: channel is \"\""),
        (row("Total,,"), "line 6: channel is \"Total\""),
        (row("1.5,2,3"), "line 6: there is no channel 1.5"),
        (row("-1,2,3"), "line 6: there is no channel -1"),
        (row("2048,2,3"), "line 6: there is no channel 2048"),
        (row("0,1.5,3"), "line 6: channel 0 has another position"),
        (row("1,2,1e9"), "line 6: the position"),
        (row("1,2,5,3,5"), "line 6: it has more cells"),
        ("channel,x_mm,y_mm,a,b\n0,134,00,155,88,ok,fine".into(), "line 2: it has more cells"),
        ("channel,x_mm,y_mm,a,b\n0,134,00,155,88,,".into(), "line 2: it has more cells"),
        ("channel\tx_mm\ty_mm\n1\t0\t2.5\t3".into(), "line 2: it has more cells"),
        ("note,channel,x_mm,y_mm\n#N/A,1,2,3".into(), "line 2: it starts with #"),
        ("channel,x_mm,y_mm,a\n0,1,2,\"\n1,2,3,\n2,3,4,\"\n".into(), "line 2: a quotation mark"),
        (row("1,\"2,5\",3"), "line 4 has \"1.5\" and line 6 has \"2,5\""),
        (row("1,2,3,\"note\n2,3,4\n"), "line 6: a quotation mark is not closed"),
    ] {
        let message = format!("{:#}", TubeMap::parse(text.as_bytes()).unwrap_err());
        assert!(message.contains(cause) && message.contains("\nhelp: "), "{text:?}: {message}");
    }
}
