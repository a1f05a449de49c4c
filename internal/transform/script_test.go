package transform

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"tailrace/internal/change"
	dt "tailrace/internal/destination/destinationtest"
)

func TestJacksonStyleScripts(t *testing.T) {
	table := dt.Table("t", dt.Int("id"), dt.Text("column_name"))
	events := []dt.Event{dt.Insert(table, "1", "true"), dt.Insert(table, "2", "false"), dt.Delete(table, "1")}
	for script, want := range map[string][]string{
		"var val = event.get('column_name').asText();": {"c id=1 column_name=true", "c id=2 column_name=false", "d id=1"},
		"event.put('column_name', 'new_value');":       {"c id=1 column_name=new_value", "c id=2 column_name=new_value", "d id=1"},
		"var newCdcKey = 'abc';\nvalue = new com.toolsverse.util.TypedKeyValue(true, newCdcKey);": {
			"c id=1 column_name=true to abc", "c id=2 column_name=false to abc", "d id=1 to abc"},
		"var colValue = event.get('column_name').asText();\n\nvalue = !colValue.equals('false');": {"c id=1 column_name=true", "d id=1"},
		"value = new com.toolsverse.util.TypedKeyValue(false, key)":                               nil,
		"let value = event.op == 'd' // the rest":                                                 {"d id=1"},
		"event.row.id > 1;": {"c id=2 column_name=false"},
		// A delete has no such value to be judged by.
		"return event.row.column_name === 'true'": {"c id=1 column_name=true", "d id=1"},
	} {
		expect(t, want...)(toFiles(t, scripted(t, script), events...))
	}
}

func TestWhatAScriptSees(t *testing.T) {
	table := dt.Table("t", dt.Int("id"), column("price", change.Decimal, "numeric"), column("exact", change.Decimal, "numeric"),
		column("ok", change.Bool, "boolean"), column("doc", change.JSON, "jsonb"), dt.Text("none"), dt.Text("out"))
	row := []string{"9007199254740993", "12.50", "0.12345678901234567890", "t", `{"a": [1, {"b": "x"}]}`, dt.Null, ""}
	for expression, want := range map[string]string{
		"key + ' ' + transactionId":                                       "shop_public-t_cdc_stream 77",
		"source.get('table').asText() + source.db + source.ts_ms":         "tshop1772357400250",
		"event.row.id + 1n":                                               "9007199254740994",
		"event.get('id').asLong()":                                        "9007199254740993",
		"event.get('price')":                                              "12.50",
		"event.row.price * 2 + event.get('price').asInt()":                "37",
		"event.row.exact":                                                 "0.12345678901234567890",
		"event.row.ok && event.get('ok').asBoolean()":                     "true",
		"event.row.doc.a[1].b + event.get('doc').get('a').get(0).asInt()": "x1",
		"[event.has('none'), event.hasNonNull('none'), event.get('none').isNull(), event.row.none]": "[true,false,true,null]",
		"[event.get('nope'), event.path('nope').isMissingNode(), event.get('none').asText('-')]":    `[null,true,"-"]`,
		"[event.op, event.old, Object.keys(event.row).length]":                                      `["c",null,7]`,
		"[typeof require, typeof fetch, typeof process, typeof java].join()":                        "undefined,undefined,undefined,undefined",
	} {
		expect(t, `c id=9007199254740993 price=12.50 exact=0.12345678901234567890 ok=t doc={"a": [1, {"b": "x"}]} none:null out=`+want)(
			toFiles(t, scripted(t, "event.put('out', "+expression+")"), dt.Insert(table, row...)))
	}
}

func TestScriptsThatFail(t *testing.T) {
	table := dt.Table("t", dt.Int("id"), dt.Int("n"))
	for script, want := range map[string]string{
		"var a = 1;\nfunction f() { throw new Error('no good') }\nf()": "line 2 of the script throws Error: no good",
		"\n\nevent.get('nope').asText()":                               "line 3 of the script throws TypeError",
		"event.row.n = 'many'":                                         "the value for n is not of type bigint",
		"event.row.n = 0.5":                                            "the value for n is not of type bigint",
		"event.put('id', 8)":                                           "id is a key column",
		"value = 'yes'":                                                "is not true, false",
		"value = new com.toolsverse.util.TypedKeyValue(true, '')":      "CDC key of 0 bytes",
		"(function f() { f() })()":                                     "deep",
		"try { for (;;) {} } finally { for (;;) {} }":                  "script_timeout",
		"throw {toString() { for (;;) {} }}":                           "throws a value that has no text",
		"var o = {}; o.o = o; event.row.n = o":                         "circular",
	} {
		config := scripted(t, script)
		if want == "script_timeout" || want == "throws a value that has no text" {
			config.ScriptLimit = 200 * time.Millisecond
		}
		expect(t, "!the row (id=7) of public.t", want)(toFiles(t, config, dt.Insert(table, "7", "1")))
	}
}

func TestARunawayExpressionIsLeftBehind(t *testing.T) {
	config := scripted(t, `return /^(?=a)(a|aa)+\1$/.test('a'.repeat(200) + '!')`)
	config.ScriptLimit = 200 * time.Millisecond
	shaper := New(config).NewShaper()
	for range 2 {
		_, err := shaper.Shape(logged(dt.Insert(items, "7", "a")))
		expect(t, "!the row (id=7)", "script_timeout (200ms) in one call")(nil, err)
	}
}

func TestScriptsThatDoNotCompile(t *testing.T) {
	for script, want := range map[string]string{
		"var a;\nvar = 1": "its line 2", "if (x) {": "its line 1", "let a;\nlet a": "its line 2", "}}); (function () {{": "closes nothing",
	} {
		_, err := CompileScript(script)
		expect(t, "!"+want)(nil, err)
	}
}

func TestASourceMapIsNeverRead(t *testing.T) {
	path := filepath.Join(t.TempDir(), "map")
	if err := os.WriteFile(path, []byte("reading this would be an error"), 0o600); err != nil {
		t.Fatal(err)
	}
	config := scripted(t, `eval("1\n//# sourceMappingURL=`+filepath.ToSlash(path)+`")`)
	expect(t, "c id=1 status=a")(toFiles(t, config, dt.Insert(items, "1", "a")))
}

func TestAMirrorLosesTheRowsThatAScriptSkips(t *testing.T) {
	config := scripted(t, "value = event.get('status').asText() != 'draft';")
	reread := dt.Read(items, "4", "draft")
	reread.Overlaps = true
	expect(t, "c id=1 status=new overlaps", "d id=1 status=draft", "d id=4 status=draft", "d id=5")(toMirror(config, logged(
		dt.Insert(items, "1", "new"), dt.Update(items, "1", "draft"), dt.Insert(items, "2", "draft"), dt.Read(items, "3", "draft"), reread, dt.Delete(items, "5"))))
}

func TestAScriptThatSkipsDeletesLeavesNoRowTwice(t *testing.T) {
	update := func(table *change.Table) ([]string, error) {
		b := logged(dt.Delete(table, "1", "a"), dt.Insert(table, "2", "a"), dt.Delete(table, "3", "a"))
		b.Events[0].Split, b.Events[1].Split = true, true
		return toMirror(scripted(t, "return event.op != 'd'"), b)
	}
	expect(t, "d id=1 status=a", "c id=2 status=a overlaps")(update(items))
	expect(t, "d id=1 status=a split", "c id=2 status=a split")(update(dt.Keyless("log", items.Columns...)))
}

func TestAddedFields(t *testing.T) {
	config := scripted(t, "if (event.row.id == 2) event.put('tag', 'x').put('n', 1.5)")
	events := []dt.Event{dt.Insert(items, "1", "a"), dt.Insert(items, "2", "a"), dt.Insert(items, "3", "a")}
	expect(t, "c id=1 status=a", "c id=2 status=a tag=x n=1.5", "c id=3 status=a tag:null n:null")(toFiles(t, config, events...))
	expect(t, "!add tag=varchar")(toMirror(config, logged(events...)))
	config.Extra = extras(t, "tag=varchar, n=numeric(0)").Extra
	expect(t, "c id=2 status=a tag=x n=1.5 overlaps")(toMirror(config, logged(events[1])))
}

func TestSkippedEventsTakeNoNumberAndKeysShowInColumns(t *testing.T) {
	config := scripted(t, "return new com.toolsverse.util.TypedKeyValue(event.row.id != 1, event.row.status)")
	config.Extra = extras(t, "seq=cdc_event_seq, key=cdc_key").Extra
	expect(t, "c id=2 status=b seq=100 key=b to b")(toFiles(t, config, dt.Insert(items, "1", "a"), dt.Insert(items, "2", "b")))
}

func TestATruthIsNotTheLetterThatItReplaces(t *testing.T) {
	table := dt.Table("t", dt.Int("id"), dt.Text("sex"))
	expect(t, "c id=1 sex=false")(toFiles(t, scripted(t, "event.put('sex', event.row.sex == 'm')"), dt.Insert(table, "1", "f")))
}
