package report

import (
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// amounts are the API's string fields that hold a decimal, whose minus sign starts no formula.
var amounts = []string{"amount", "charges", "carried_over", "total", "fee", "total_before", "total_after", "difference", "quantity", "unit_price", "percent", "base", "invoiced", "threshold"}

// Proto makes a row of every field of a message. Unlike protojson, it writes 64-bit counts as numbers.
func Proto(message proto.Message) Row {
	m := message.ProtoReflect()
	fields := m.Descriptor().Fields()
	row := make(Row, fields.Len())
	for i := range row {
		switch d := fields.Get(i); {
		case d.IsList():
			row[i] = Field{name: string(d.Name()), kind: list}
			for j, elements := 0, m.Get(d).List(); j < elements.Len(); j++ {
				row[i].parts = append(row[i].parts, protoField(d, elements.Get(j)))
			}
		case d.HasPresence() && !m.Has(d):
			row[i] = Field{name: protoField(d, m.Get(d)).name}
		default:
			row[i] = protoField(d, m.Get(d))
		}
	}
	return row
}

func protoField(d protoreflect.FieldDescriptor, value protoreflect.Value) Field {
	name := string(d.Name())
	switch d.Kind() {
	case protoreflect.StringKind:
		if slices.Contains(amounts, name) {
			return Amount(name, value.String())
		}
		return Text(name, value.String())
	case protoreflect.Uint64Kind:
		return Bytes(name, value.Uint())
	case protoreflect.Int64Kind:
		return Count(name, value.Int())
	case protoreflect.BytesKind:
		return Text(name, strings.ToValidUTF8(string(value.Bytes()), "\uFFFD"))
	case protoreflect.EnumKind:
		return enumField(name, d.Enum(), value.Enum())
	case protoreflect.MessageKind:
		switch m := value.Message().Interface().(type) {
		case *timestamppb.Timestamp:
			return Time(name, m.AsTime())
		case *durationpb.Duration:
			return Duration(name, m.AsDuration())
		default:
			return Field{name: name, kind: object, parts: Proto(m)}
		}
	}
	return Field{name: name, kind: bare, value: value.String()}
}

// enumField has the last word of a value's name, or its number if this build does not know it.
func enumField(name string, enum protoreflect.EnumDescriptor, number protoreflect.EnumNumber) Field {
	known := enum.Values().ByNumber(number)
	if known == nil {
		return Text(name, strconv.Itoa(int(number)))
	}
	words := string(known.Name())
	return Text(name, strings.ToLower(words[strings.LastIndexByte(words, '_')+1:]))
}
