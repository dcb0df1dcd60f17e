package onepass

// The functions that read take the position at which something starts, and return the one after it, or else this.
// It is beyond any text, so a read from there fails too, and one check can follow several steps.
const failed = 1 << 30

// Deeper values are left to encoding/json, which has the limit that counts.
const maxDepth = 200

// byteAt returns 0, which JSON has nowhere, for a position beyond the text.
func byteAt(text string, at int) byte {
	if uint(at) < uint(len(text)) {
		return text[at]
	}
	return 0
}

func skipSpace(text string, at int) int {
	const spaces = uint64(1<<' ' | 1<<'\n' | 1<<'\r' | 1<<'\t')
	for uint(at) < uint(len(text)) && text[at] <= ' ' && spaces>>text[at]&1 != 0 {
		at++
	}
	return at
}

// skipWord reads true, false or null.
func skipWord(text string, at int, word string) int {
	if end := at + len(word); end <= len(text) && text[at:end] == word {
		return end
	}
	return failed
}

// enter reads the bracket that opens an object or an array, and the one that closes it if it is empty.
func enter(text string, at int, opening, closing byte) (next int, hasMore bool) {
	if byteAt(text, at) != opening {
		return failed, false
	}
	if at = skipSpace(text, at+1); byteAt(text, at) == closing {
		return at + 1, false
	}
	return at, true
}

// advance reads what follows a value in an object or an array.
func advance(text string, at int, closing byte) (next int, hasMore bool) {
	switch at = skipSpace(text, at); byteAt(text, at) {
	case ',':
		return skipSpace(text, at+1), true
	case closing:
		return at + 1, false
	}
	return failed, false
}

// skipColon reads what is between a key and its value.
func skipColon(text string, at int) int {
	if at = skipSpace(text, at); byteAt(text, at) != ':' {
		return failed
	}
	return skipSpace(text, at+1)
}

// skipValue checks a value that is not decoded here.
func skipValue(text string, at, depth int) int {
	if depth > maxDepth {
		return failed
	}
	var hasMore bool
	switch byteAt(text, at) {
	case '"':
		at, _ = skipString(text, at)
	case '{':
		for at, hasMore = enter(text, at, '{', '}'); hasMore; at, hasMore = advance(text, at, '}') {
			at, _ = skipString(text, at)
			at = skipValue(text, skipColon(text, at), depth+1)
		}
	case '[':
		for at, hasMore = enter(text, at, '[', ']'); hasMore; at, hasMore = advance(text, at, ']') {
			at = skipValue(text, at, depth+1)
		}
	case 't':
		at = skipWord(text, at, "true")
	case 'f':
		at = skipWord(text, at, "false")
	case 'n':
		at = skipWord(text, at, "null")
	default:
		at = skipNumber(text, at)
	}
	return at
}
