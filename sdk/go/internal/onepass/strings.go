package onepass

import (
	"math/bits"
	"runtime"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
	"unsafe"
)

// The letters that may follow a backslash, other than u, and what each stands for.
const escapeLetters, escapedBytes = `"\/bfnrt`, "\"\\/\b\f\n\r\t"

// readsWords says that eight bytes can be loaded from any address, with the first as the lowest.
const readsWords = runtime.GOARCH == "wasm" || runtime.GOARCH == "amd64" || runtime.GOARCH == "arm64"

// skipString also reports whether the string is plain, which means in ASCII and without escapes.
func skipString(text string, at int) (next int, isPlain bool) {
	if byteAt(text, at) != '"' {
		return failed, false
	}
	isPlain = true
	for at++; ; {
		// Eight bytes are tested at once, because a turn of a loop is slow in Go's WebAssembly. The first byte that is a
		// quote, a backslash, a control character or not ASCII is the first to get its top bit set.
		for readsWords && at+8 <= len(text) {
			const ones = 0x0101010101010101
			eight := *(*uint64)(unsafe.Add(unsafe.Pointer(unsafe.StringData(text)), at))
			special := (eight | (eight ^ ones*'"' - ones) | (eight ^ ones*'\\' - ones) | (eight - ones*' ')) & (ones * 0x80)
			if special != 0 {
				at += bits.TrailingZeros64(special) >> 3
				break
			}
			at += 8
		}
		switch character := byteAt(text, at); {
		case character == '"':
			return at + 1, isPlain
		case character == '\\':
			_, at = readEscape(text, at)
			isPlain = false
		case character < ' ':
			return failed, false
		default:
			at, isPlain = at+1, isPlain && character < utf8.RuneSelf
		}
	}
}

func readEscape(text string, at int) (character rune, next int) {
	letter := byteAt(text, at+1)
	if position := strings.IndexByte(escapeLetters, letter); position >= 0 {
		return rune(escapedBytes[position]), at + 2
	}
	if letter == 'u' && at+6 <= len(text) {
		if code, err := strconv.ParseUint(text[at+2:at+6], 16, 16); err == nil {
			return rune(code), at + 6
		}
	}
	return 0, failed
}

// readString fails at invalid UTF-8 and at an escaped surrogate, which encoding/json may have to replace.
func readString(text string, at int) (value string, next int) {
	next, isPlain := skipString(text, at)
	if next == failed {
		return "", failed
	}
	rest := text[at+1 : next-1]
	if isPlain {
		// A part of the text would keep all of it in memory, and the caller may change the text later.
		return strings.Clone(rest), next
	}
	if !utf8.ValidString(rest) {
		return "", failed
	}
	var unescaped strings.Builder
	unescaped.Grow(len(rest))
	for {
		backslash := strings.IndexByte(rest, '\\')
		if backslash < 0 {
			unescaped.WriteString(rest)
			return unescaped.String(), next
		}
		character, end := readEscape(rest, backslash)
		if utf16.IsSurrogate(character) {
			return "", failed
		}
		unescaped.WriteString(rest[:backslash])
		unescaped.WriteRune(character)
		rest = rest[end:]
	}
}
