//! Keeps URLs that the operator did not write away from private addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::NetError;
use super::endpoint::Origin;
use crate::config::Addresses;

const fn v4(a: u8, b: u8, c: u8, d: u8, prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, d), prefix)
}

const fn v6(a: u16, b: u16, prefix: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(a, b, 0, 0, 0, 0, 0, 0), prefix)
}

const SPECIAL_V4: &[Ipv4Net] = &[
    v4(0, 0, 0, 0, 8),        // This host
    v4(10, 0, 0, 0, 8),       // Private
    v4(100, 64, 0, 0, 10),    // Carrier-grade NAT
    v4(127, 0, 0, 0, 8),      // Loopback
    v4(168, 63, 129, 16, 32), // Azure's host agent
    v4(169, 254, 0, 0, 16),   // Link-local, with cloud metadata
    v4(172, 16, 0, 0, 12),    // Private
    v4(192, 0, 0, 0, 24),     // Protocol assignments
    v4(192, 0, 2, 0, 24),     // Documentation
    v4(192, 88, 99, 0, 24),   // 6to4 relays
    v4(192, 168, 0, 0, 16),   // Private
    v4(198, 18, 0, 0, 15),    // Benchmarking
    v4(198, 51, 100, 0, 24),  // Documentation
    v4(203, 0, 113, 0, 24),   // Documentation
    v4(224, 0, 0, 0, 3),      // Multicast, reserved and broadcast
];

const GLOBAL_V6: Ipv6Net = v6(0x2000, 0, 3);
const SPECIAL_V6: &[Ipv6Net] = &[
    v6(0x2001, 0, 23),     // Protocol assignments, with Teredo
    v6(0x2001, 0xdb8, 32), // Documentation
    v6(0x3fff, 0, 20),     // Documentation
];

/// The resolved addresses that may be connected to. Fails if there is none.
pub(super) fn admit(
    origin: &Origin,
    mut resolved: Vec<SocketAddr>,
    addresses: &Addresses,
) -> Result<Vec<SocketAddr>, NetError> {
    let Addresses::PublicOr(networks) = addresses else { return Ok(resolved) };
    resolved.retain(|address| allows(networks, address.ip()));
    if resolved.is_empty() {
        // The address itself is left out: it would let a tenant map the private network's names.
        return Err(NetError::permanent(format!(
            "{origin} is not allowed: it has a private, loopback or link-local address; the operator can list its \
             network in `allow_networks`"
        )));
    }
    Ok(resolved)
}

fn allows(networks: &[IpNet], address: IpAddr) -> bool {
    let address = address.to_canonical();
    if networks.iter().any(|network| network.contains(&address)) {
        return true;
    }
    let address = match address {
        IpAddr::V4(address) => return !SPECIAL_V4.iter().any(|network| network.contains(&address)),
        IpAddr::V6(address) => address,
    };
    let inner =
        |high: u16, low: u16| allows(networks, Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into());
    let global = GLOBAL_V6.contains(&address) && !SPECIAL_V6.iter().any(|network| network.contains(&address));
    // NAT64, 6to4 and ISATAP addresses lead to the IPv4 address inside them.
    match address.segments() {
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] => inner(high, low),
        [0x2002, high, low, ..] if !inner(high, low) => false,
        [.., 0 | 0x200, 0x5efe, high, low] => global && inner(high, low),
        _ => global,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(networks: &[&str], addresses: &str, expected: bool) {
        let networks: Vec<IpNet> = networks.iter().map(|network| network.parse().unwrap()).collect();
        for address in addresses.split_whitespace() {
            assert_eq!(allows(&networks, address.parse().unwrap()), expected, "{address}");
        }
    }

    #[test]
    fn public_addresses_pass_in_every_form() {
        check(
            &[],
            "1.2.3.4 9.255.255.255 11.0.0.0 100.128.0.0 172.15.255.255 172.32.0.0 223.255.255.255",
            true,
        );
        check(&[], "2600::1 2001:200::1 ::ffff:1.2.3.4 64:ff9b::1.2.3.4 2002:102:304::1", true);
    }

    #[test]
    fn private_addresses_are_refused_in_every_form() {
        for private in
            ["0.0.0.0", "10.1.2.3", "100.64.0.1", "127.9.9.9", "169.254.1.1", "172.31.0.1", "192.168.0.1"]
        {
            let [a, b, c, d] = private.parse::<Ipv4Addr>().unwrap().octets();
            check(&[], &format!("{private} 2002:{a:02x}{b:02x}:{c:02x}{d:02x}::1"), false);
            for wrapper in ["::", "::ffff:", "::ffff:0:", "64:ff9b::", "64:ff9b:1::", "2600::5efe:", "2001::"]
            {
                check(&[], &format!("{wrapper}{private}"), false);
            }
        }
        check(
            &[],
            "224.0.0.1 255.255.255.255 198.18.0.1 :: ::1 fe80::1 fec0::1 fc00::1 fd12::1 ff02::1 100::1",
            false,
        );
    }

    #[test]
    fn a_listed_network_opens_only_itself() {
        let listed = ["10.1.0.0/16", "fd00:1::/32"];
        check(&listed, "10.1.2.3 ::ffff:10.1.2.3 64:ff9b::10.1.2.3 fd00:1::5 1.2.3.4", true);
        check(&listed, "10.2.0.1 127.0.0.1 fd00:2::5", false);
        check(&["::/0"], "::ffff:127.0.0.1", false);
    }
}
