<system version="1">
  <cpu numaid="0">
    <pci busid="0000:10:00.0" class="0x060400" link_speed="16 GT/s" link_width="16">
      <pci busid="0000:11:00.0" class="0x030200" link_speed="16 GT/s" link_width="16">
        <gpu dev="0" sm="80" gdr="1"><nvlink target="0000:f0:00.0" count="12" tclass="0x068000"/></gpu>
      </pci>
      <pci busid="0000:12:00.0" class="0x020000" link_speed="16 GT/s" link_width="16">
        <nic><net name="eth0" dev="0" speed="100000" port="1" gdr="1"/></nic>
      </pci>
    </pci>
    <pci busid="0000:20:00.0" class="0x060400" link_speed="16 GT/s" link_width="16">
      <pci busid="0000:21:00.0" class="0x030200" link_speed="16 GT/s" link_width="16">
        <gpu dev="1" sm="80" gdr="1"><nvlink target="0000:f0:00.0" count="12" tclass="0x068000"/></gpu>
      </pci>
      <pci busid="0000:22:00.0" class="0x020000" link_speed="16 GT/s" link_width="16">
        <nic><net name="eth1" dev="1" speed="100000" port="1" gdr="1"/></nic>
      </pci>
    </pci>
  </cpu>
</system>
