package onepass

import (
	"strconv"
	"unsafe"
)

func skipNumber(text string, at int) int {
	if byteAt(text, at) == '-' {
		at++
	}
	if byteAt(text, at) == '0' {
		at++
	} else {
		at = skipDigits(text, at)
	}
	if byteAt(text, at) == '.' {
		at = skipDigits(text, at+1)
	}
	if letter := byteAt(text, at); letter == 'e' || letter == 'E' {
		if at++; byteAt(text, at) == '+' || byteAt(text, at) == '-' {
			at++
		}
		at = skipDigits(text, at)
	}
	return at
}

// skipDigits needs at least one.
func skipDigits(text string, start int) int {
	at := start
	for byteAt(text, at)-'0' <= 9 {
		at++
	}
	if at == start {
		return failed
	}
	return at
}

// readInteger stores an integer that fits the plan's type. It stops before a fraction or an exponent, at which its
// caller fails.
func readInteger(text string, at int, p *plan, into unsafe.Pointer) int {
	// So many digits always fit a uint64.
	const maxDigits = 19
	isNegative := byteAt(text, at) == '-'
	if isNegative {
		at++
	}
	start, value := at, uint64(0)
	for ; byteAt(text, at)-'0' <= 9; at++ {
		value = value*10 + uint64(text[at]-'0')
	}
	if digits := at - start; digits == 0 || digits > maxDigits || digits > 1 && text[start] == '0' {
		return failed
	}
	largest := ^uint64(0) >> (64 - 8*p.size)
	if p.form == asInt {
		largest >>= 1
	}
	if isNegative && p.form == asInt && value <= largest+1 {
		value = -value
	} else if isNegative || value > largest {
		return failed
	}
	switch p.size {
	case 1:
		*(*uint8)(into) = uint8(value)
	case 2:
		*(*uint16)(into) = uint16(value)
	case 4:
		*(*uint32)(into) = uint32(value)
	default:
		*(*uint64)(into) = value
	}
	return at
}

func readFloat(text string, at int, p *plan, into unsafe.Pointer) int {
	end := skipNumber(text, at)
	if end == failed {
		return failed
	}
	value, err := strconv.ParseFloat(text[at:end], 8*int(p.size))
	if err != nil {
		return failed
	}
	if p.size == 4 {
		*(*float32)(into) = float32(value)
	} else {
		*(*float64)(into) = value
	}
	return end
}
