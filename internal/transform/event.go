package transform

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/dop251/goja"

	"tailrace/internal/change"
)

// The objects event and source are made once. They look at the event in hand,
// and convert a value only when the script reads it.

// maxFields bounds the fields that a script may add to a table.
const maxFields = 256

// view is an object whose properties are looked up when read.
type view struct {
	r *runtime
	// find reports false for a name that is not there at all, as against a value that is missing.
	find  func(name string) (node, bool)
	names func() []string
	put   func(name string, v goja.Value)
}

func (v *view) Get(name string) goja.Value {
	if n, ok := v.find(name); ok {
		return v.r.plain(n)
	}
	return nil
}

func (v *view) Set(name string, value goja.Value) bool {
	if v.put == nil {
		v.r.throw("only the event's row can be changed")
	}
	v.put(name, value)
	return true
}

func (v *view) Has(name string) bool {
	n, ok := v.find(name)
	return ok && !n.missing
}

func (v *view) Delete(name string) bool { return v.Set(name, goja.Null()) }
func (v *view) Keys() []string          { return v.names() }

// accessors returns an object with JsonNode's methods over the view.
func (v *view) accessors() *goja.Object {
	r, object := v.r, v.r.vm.NewObject()
	define := func(name string, method func(n node, found bool) any) {
		r.define(object, name, func(call goja.FunctionCall) goja.Value {
			return r.vm.ToValue(method(v.find(call.Argument(0).String())))
		})
	}
	define("get", func(n node, found bool) any {
		if !found {
			return nil
		}
		return r.wrap(n)
	})
	define("path", func(n node, _ bool) any { return r.wrap(n) })
	define("has", func(n node, _ bool) any { return !n.missing })
	define("hasNonNull", func(n node, _ bool) any { return !n.missing && !n.null })
	return object
}

func (r *runtime) throw(format string, args ...any) {
	panic(r.vm.NewTypeError(append([]any{format}, args...)...))
}

func (r *runtime) newEvent() goja.Value {
	row := &view{r: r, find: r.field, names: r.fieldNames, put: r.put}
	old := r.vm.NewDynamicObject(&view{r: r, names: r.fieldNames, find: func(name string) (node, bool) { return r.column(r.event.Old, name) }})
	event := row.accessors()
	put := func(call goja.FunctionCall) goja.Value {
		r.put(call.Argument(0).String(), call.Argument(1))
		return event
	}
	for _, name := range []string{"put", "set", "putNull", "remove"} {
		r.define(event, name, put)
	}
	getter := func(name string, get func() any) {
		function := r.vm.ToValue(func(goja.FunctionCall) goja.Value { return r.vm.ToValue(get()) })
		_ = event.DefineAccessorProperty(name, function, nil, goja.FLAG_FALSE, goja.FLAG_TRUE) // the name is new
	}
	_ = event.DefineDataProperty("row", r.vm.NewDynamicObject(row), goja.FLAG_FALSE, goja.FLAG_FALSE, goja.FLAG_TRUE)
	getter("op", func() any {
		// A script that keeps deleted rows must not keep the old half of a keyless row's update.
		if r.event.Op == change.Move || r.mirror && r.event.Split && r.plan.Table.Keyless() {
			return string(change.Update)
		}
		return string(r.event.Op)
	})
	getter("old", func() any {
		if r.event.Old == 0 {
			return nil
		}
		return old
	})
	return event
}

func (r *runtime) newSource() goja.Value {
	attributes := &view{r: r, names: func() []string { return slices.Concat(commonAttributes, r.in.AttrNames) }}
	attributes.find = func(name string) (node, bool) {
		v, ok := r.plan.attribute(name)
		if !ok {
			text := r.out.Attr(&r.event, name)
			return node{kind: change.Text, text: string(text), missing: text == nil}, text != nil
		}
		span, _ := v.eval(r.Shaper, nil) // no attribute fails
		return r.nodeAt(v.Kind, span), true
	}
	source := r.vm.NewDynamicObject(attributes)
	_ = source.SetPrototype(attributes.accessors()) // fails only for a cycle
	return source
}

// current is the row that the script works on: the new one, or a delete's old one.
func (r *runtime) current() []change.Span { return r.out.Row(r.plan.Table, r.row).Spans }

func (r *runtime) nodeAt(kind change.Kind, span change.Span) node {
	switch span {
	case change.Null:
		return node{null: true}
	case change.Absent:
		return node{missing: true}
	}
	return node{kind: kind, text: string(r.bytes(span))}
}

// column finds a column of one of the event's rows, or else a field of its document.
func (r *runtime) column(ref change.RowRef, name string) (node, bool) {
	t := r.plan.Table
	i := t.Column(name)
	inDocument := i < 0
	if inDocument {
		i = document(t)
	}
	if i < 0 || ref == 0 {
		return node{missing: true}, false
	}
	n := r.nodeAt(t.Columns[i].Kind, r.out.Row(t, ref).Spans[i])
	if inDocument && !n.missing {
		n = n.child(name)
		return n, !n.missing
	}
	return n, true
}

func (r *runtime) field(name string) (node, bool) {
	if i := r.addedField(name); i >= 0 && i < len(r.added) {
		return r.nodeAt(r.fields[r.plan][i].Kind, r.added[i]), true
	}
	n, found := r.column(r.row, name)
	r.unsure = r.unsure || found && n.missing
	return n, found
}

func (r *runtime) addedField(name string) int {
	if len(r.fields) == 0 {
		return -1
	}
	return slices.IndexFunc(r.fields[r.plan], func(c change.Column) bool { return c.Name == name })
}

func (r *runtime) fieldNames() (names []string) {
	for i, c := range r.plan.Table.Columns {
		if c.Kind == change.Document {
			names = append(names, slices.Sorted(maps.Keys(r.nodeAt(c.Kind, r.current()[i]).children()))...)
		} else {
			names = append(names, c.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// put sets a column of the current row.
func (r *runtime) put(name string, v goja.Value) {
	n, i := r.nodeOf(v), r.plan.Table.Column(name)
	if i < 0 {
		r.putField(name, n)
		return
	}
	row := r.current()
	was := row[i]
	// Of a value that the log left out, the destination keeps what it has.
	// One that is put back keeps its spelling.
	if was != change.Absent && (was.Len < 0 || n.null || n.missing || n.asText() != string(r.bytes(was))) {
		row[i] = r.store(r.plan.Table.Columns[i], n)
	}
	changed := !r.same(row[i], was)
	if changed && (r.plan.pinned(i) || r.finds(i)) {
		row[i] = was
		r.throw("%s is a key column, which a script may not change, or later changes would miss the row; put the new value in an extra column", name)
	}
	if r.event.Old == 0 || r.event.Old == r.row {
		return
	}
	// The script has not been run on the old row, which must not show what it would have
	// replaced, even if the new row needed no change. A mirror shows no old rows.
	if old := r.out.Row(r.plan.Table, r.event.Old).Spans; changed || !r.mirror && !r.same(old[i], row[i]) {
		old[i] = change.Absent
	}
}

func (r *runtime) same(a, b change.Span) bool {
	return a.Len == b.Len && bytes.Equal(r.bytes(a), r.bytes(b))
}

func (r *runtime) store(c change.Column, n node) change.Span {
	if n.null || n.missing {
		return change.Null
	}
	buf, err := convert(r.out.Buf, n, c.Type, r.pipeline.config.Zone)
	if err != nil {
		r.throw("the value for %s %v", c.Name, err)
	}
	return r.keep(buf)
}

// addedTypes gives an added field its type by its first value. Any other makes it text.
var addedTypes = map[change.Kind]string{change.Bool: "boolean", change.Int: "numeric", change.Decimal: "numeric", change.Float: "numeric"}

// putField sets a field that the table lacks. It stays in the shape from then
// on, so that files do not start afresh at every other row.
func (r *runtime) putField(name string, n node) {
	i, fields := r.addedField(name), r.fields[r.plan]
	_, inDocument := r.column(r.row, name)
	switch {
	case i >= 0:
	case inDocument:
		r.throw("%s is a field of a document, which a script can read but not change; hide it with transform.mask or source.exclude_columns", name)
	case n.null || n.missing:
		return
	case r.mirror:
		r.throw("the table has no column %[1]s, and a mirror must know its columns beforehand; add %[1]s=varchar, or another type, to transform.extra_columns", name)
	case len(fields) == maxFields || name == "":
		r.throw("a script can add at most %d fields to a table, each with a name", maxFields)
	default:
		added := change.Column{Name: name, Type: typeOf(r.plan.source.Engine, cmp.Or(addedTypes[n.kind], "varchar"))}
		if n.isJSON() {
			added.Type = change.Type{Kind: change.JSON, Native: "json"}
		}
		i, fields = len(fields), append(fields, added)
		r.fields[r.plan] = fields
	}
	for len(r.added) <= i {
		r.added = append(r.added, change.Null)
	}
	r.added[i] = r.store(fields[i], n)
}
