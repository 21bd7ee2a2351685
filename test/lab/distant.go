package lab

import (
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Distant returns an address for a server, by which every packet is late, and not only the data, as with a Proxy.
// The lab can have one at a time.
func Distant(t T, server string, roundTrip time.Duration) string {
	t.Helper()
	const device, near, far = "distant", "198.19.0.1", "198.19.0.2"
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		t.Fatalf("the lab needs /dev/net/tun to delay packets: %v", err)
	}
	request, err := unix.NewIfreq(device)
	Must(t, err)
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	Must(t, unix.IoctlIfreq(fd, unix.TUNSETIFF, request))
	tun := os.NewFile(uintptr(fd), device)
	t.Cleanup(func() { tun.Close() })
	Must(t, execute("ip", "address", "add", near, "peer", far, "dev", device))
	Must(t, execute("ip", "link", "set", device, "up"))
	go mirror(tun, roundTrip/2)

	_, port, _ := net.SplitHostPort(FreeAddress())
	NewProxy(t, net.JoinHostPort(near, port), server)
	return net.JoinHostPort(far, port)
}

// mirror returns each IPv4 packet late, and with its two addresses swapped, which changes no checksum.
func mirror(tun *os.File, delay time.Duration) {
	type packet struct {
		data []byte
		due  time.Time
	}
	line := make(chan packet, 1024)
	defer close(line)
	go func() {
		for p := range line {
			time.Sleep(time.Until(p.due))
			_, _ = tun.Write(p.data) // It fails once the test is over.
		}
	}()
	for {
		data := make([]byte, 2048)
		n, err := tun.Read(data)
		if err != nil {
			return
		}
		if data[0]>>4 == 4 {
			from, to := (*[4]byte)(data[12:]), (*[4]byte)(data[16:])
			*from, *to = *to, *from
			line <- packet{data[:n], time.Now().Add(delay)}
		}
	}
}
