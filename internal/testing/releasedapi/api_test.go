// Package releasedapi checks the engine's Go API against a listing of the released one. It holds only this test.
// The generated code's tags and constants carry the proto's numbers, types and names, so the proto is checked too.
//
// apidiff does not serve here: it takes an alias of an internal type that moved for a break, and it ignores tags.
package releasedapi

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	module      = "github.com/meterd/meterd"
	listingFile = "testdata/released.txt"
)

var release = flag.Bool("release", false, "if nothing is broken, make this build's API the released one")

func TestTheReleasedAPIStillHolds(t *testing.T) {
	var facts listing
	for _, pkg := range promisedPackages(t) {
		for _, name := range pkg.Scope().Names() {
			if token.IsExported(name) {
				facts.addObject(strings.TrimPrefix(pkg.Path(), module+"/")+"."+name, pkg.Scope().Lookup(name))
			}
		}
	}
	released, err := os.ReadFile(listingFile)
	require.NoError(t, err)
	for fact := range strings.Lines(string(released)) {
		assert.True(t, slices.Contains(facts, fact), "released, and no longer true: %s", fact)
	}
	if *release && !t.Failed() {
		require.NoError(t, os.WriteFile(listingFile, []byte(strings.Join(facts, "")), 0o644))
	}
}

// promisedPackages loads what the compiler exports of the engine and the proto.
func promisedPackages(t *testing.T) (packages []*types.Package) {
	paths := goList(t, "{{.ImportPath}}", module+"/keyed", module+"/keyed/keyedtest", module+"/state", module+"/checkpoint", module+"/proto/...")
	exports := goList(t, "{{.Export}}", append([]string{"-export"}, paths...)...)
	for _, dir := range goList(t, "{{.Dir}}", paths...) {
		// go test reuses a result unless a file that the test itself looked at has changed.
		_, err := os.ReadDir(dir)
		require.NoError(t, err)
	}
	load := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(exports[slices.Index(paths, path)])
	})
	for _, path := range paths {
		pkg, err := load.Import(path)
		require.NoError(t, err)
		packages = append(packages, pkg)
	}
	return packages
}

func goList(t *testing.T, format string, args ...string) []string {
	list := exec.Command("go", append([]string{"list", "-f", format}, args...)...)
	list.Stderr = t.Output()
	output, err := list.Output()
	require.NoError(t, err)
	return strings.FieldsFunc(string(output), func(r rune) bool { return r == '\n' })
}

// listing holds one line for each fact that a caller may rely on. An addition leaves every line true.
type listing []string

func (l *listing) add(words ...string) {
	*l = append(*l, strings.TrimSpace(strings.Join(words, " "))+"\n")
}

func (l *listing) addObject(name string, object types.Object) {
	switch object := object.(type) {
	case *types.Const:
		l.add(name, "const", spell(object.Type()), "=", object.Val().ExactString())
	case *types.Var:
		l.add(name, "var", spell(object.Type()))
	case *types.Func:
		l.add(name, spell(object.Type()))
	case *types.TypeName:
		l.addType(name, types.Unalias(object.Type()))
	}
}

func (l *listing) addType(name string, t types.Type) {
	l.add(name, "type", spell(t))
	if types.Comparable(t) {
		l.add(name, "is comparable")
	}
	switch shape := t.Underlying().(type) {
	case *types.Struct:
		l.addFields(name, shape)
	case *types.Interface:
		isSealed := slices.ContainsFunc(slices.Collect(shape.Methods()), func(m *types.Func) bool { return !m.Exported() })
		// A new method breaks the interface's implementers. Only generated code implements a gRPC client.
		if !isSealed && !strings.HasSuffix(name, "ServiceClient") {
			l.add(name, "has", fmt.Sprint(shape.NumMethods()), "methods")
		}
	default:
		l.add(name, "is", spell(shape))
	}
	l.addMethods(name, t)
	// A proto message's methods follow from its fields.
	if pointer := types.NewPointer(t); types.NewMethodSet(pointer).Lookup(nil, "ProtoReflect") == nil {
		l.addMethods("*"+name, pointer)
	}
}

func (l *listing) addFields(name string, shape *types.Struct) {
	for i, field := range slices.Collect(shape.Fields()) {
		if field.Exported() {
			l.add(name+"."+field.Name(), "field", spell(field.Type()), shape.Tag(i))
		}
		if promoted, ok := field.Type().Underlying().(*types.Struct); ok && field.Embedded() {
			l.addFields(name, promoted)
		}
	}
}

func (l *listing) addMethods(name string, receiver types.Type) {
	for method := range types.NewMethodSet(receiver).Methods() {
		if method.Obj().Exported() {
			l.add(name+"."+method.Obj().Name(), spell(method.Type()))
		}
	}
}

// spell writes a type without what is free to change: the paths of packages, and the names of parameters.
func spell(t types.Type) string {
	function, ok := t.(*types.Signature)
	if !ok {
		return types.TypeString(t, (*types.Package).Name)
	}
	var constraints []string
	for parameter := range function.TypeParams().TypeParams() {
		constraints = append(constraints, spell(parameter)+" "+spell(parameter.Constraint()))
	}
	text := "func"
	if constraints != nil {
		text += "[" + strings.Join(constraints, ", ") + "]"
	}
	text += spellEach(function.Params()) + " " + spellEach(function.Results())
	if function.Variadic() {
		text += " variadic"
	}
	return text
}

func spellEach(tuple *types.Tuple) string {
	var spelled []string
	for v := range tuple.Variables() {
		spelled = append(spelled, spell(v.Type()))
	}
	return "(" + strings.Join(spelled, ", ") + ")"
}
