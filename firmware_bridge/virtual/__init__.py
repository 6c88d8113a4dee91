"""Virtual nodes, base stations and a broker, for trying Spanward without hardware."""
